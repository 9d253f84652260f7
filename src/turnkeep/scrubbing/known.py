"""Well-known kinds of secret, told by their shape."""

import re
from collections.abc import Iterator

from turnkeep.scrubbing.finders import Found

_WHOLE_KEY = r"(?s:.{0,12000}?)-----END [A-Z ]*-----"
_CUT_KEY = r"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*|[A-Za-z0-9+/=]{16,}|\s|\\+[nr])*+"
_VALUE = r"""(?P<secret>[^\s"'`\\\[\]<>(){}$*,;&]{8,}+)(?![(\[])"""
_ASSIGNS = r"""(?:_?key)?\\*["']?[ ]{0,3}[:=][ ]{0,3}\\*["']?"""

# Each pattern starts with fixed text, which makes scanning fast. Where there is a group, only it is secret.
_SHAPES = {
    "private key": rf"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:{_WHOLE_KEY}|{_CUT_KEY})",
    "Anthropic key": r"sk-ant-[\w-]{20,}",
    "API key": r"sk-(?=[\w-]*[0-9A-Z])(?:[\w-]*[A-Za-z0-9]{20}[\w-]*|(?:proj|svcacct|admin)-[\w-]{20,})",
    "AWS access key": r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
    "GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}",
    "GitHub access token": r"github_pat_\w{40,}",
    "GitLab token": r"glpat-[\w-]{20,}",
    "Google API key": r"AIza[\w-]{35}(?![\w-])",
    "Google access token": r"ya29\.[\w.-]{30,}",
    "Slack token": r"xox[abeprs]-[0-9][A-Za-z0-9-]{15,}",
    "Slack webhook": r"hooks\.slack\.com/services/(?P<secret>T\w+/B\w+/\w{20,})",
    "Stripe key": r"sk_(?:live|test)_[A-Za-z0-9]{16,}",
    "Stripe restricted key": r"rk_(?:live|test)_[A-Za-z0-9]{16,}",
    "Hugging Face token": r"hf_[A-Za-z0-9]{34,}",
    "npm token": r"npm_[A-Za-z0-9]{36}",
    "PyPI token": r"pypi-AgE[\w-]{50,}",
    "SendGrid key": r"SG\.[\w-]{22}\.[\w-]{43}",
    "JSON web token": r"eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
    "bearer token": r"Bearer (?P<secret>(?=[\w.~+/-]*[0-9])[\w.~+/-]{20,}=*)",
    "basic credentials": r"Authorization: Basic (?P<secret>[A-Za-z0-9+/]{12,}=*)",
    "password in a URL": r"""://[^\s:/@"'\\]{0,64}:(?P<secret>[^\s/@"'\\\[<{$*]{3,128})@""",
}
_PATTERNS = {kind: re.compile(shape, re.ASCII) for kind, shape in _SHAPES.items()}
_NAMES = (
    "password",
    "passwd",
    "secret",
    "token",
    "api_key",
    "apikey",
    "api-key",
    "access_key",
    "private_key",
)
_ASSIGNMENTS = [re.compile(name + _ASSIGNS + _VALUE, re.ASCII) for name in _NAMES]
# Code assigns these names too, but seldom a value that mixes letters and digits and is no dotted name.
_looks_random = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])(?![a-z_]\w*(?:\.[a-z_]\w*)+$)").match
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class KnownSecrets:
    is_exact = False
    reach = 48

    def find(self, text: str) -> Iterator[Found]:
        if len(text) < 8:
            return
        for kind, pattern in _PATTERNS.items():
            for match in pattern.finditer(text):
                if "secret" in pattern.groupindex:
                    yield Found(*match.span("secret"), kind, match.start())
                elif _starts_word(text, match.start()) or kind == "private key":
                    yield Found(*match.span(), kind, match.start())
        # Outside ASCII, lowering may move the characters that follow.
        lowered = (text if text.isascii() else _NOT_ASCII.sub(" ", text)).lower()
        for pattern in _ASSIGNMENTS:
            for match in pattern.finditer(lowered):
                if _looks_random(match["secret"]):
                    yield Found(*match.span("secret"), "credential", match.start())


def _starts_word(text: str, at: int) -> bool:
    before = text[max(at - 2, 0) : at]
    return not (before[-1:].isascii() and before[-1:].isalnum()) or before in ("\\n", "\\r", "\\t")
