"""Host names and the patterns that cover them."""

import re

ANY_HOST = "*"
_NAME = r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*"


def normal_host(host: str) -> str | None:
    """One spelling for each host, or None for what is no host: a URL, or a name with a port or a user."""
    import ipaddress
    import unicodedata

    try:
        return str(ipaddress.ip_address(host[1:-1] if host.startswith("[") and host.endswith("]") else host))
    except ValueError:
        labels = unicodedata.normalize("NFC", host.lower()).removesuffix(".").split(".")
    if len(host) > 1000 or not all(_is_plain(character) for label in labels for character in label):
        return None
    # Not the "idna" codec, whose old rules would make faß.de and fass.de one host.
    name = ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels
    )
    return name if re.fullmatch(_NAME, name) else None


def _is_plain(character: str) -> bool:
    """False for what a client may fold into a separator, such as a full-width slash or dot."""
    import unicodedata

    return character in "-_" or unicodedata.category(character)[0] in "LM" or character.isdecimal()


def normal_pattern(pattern: str) -> str | None:
    if pattern == ANY_HOST:
        return pattern
    host = normal_host(pattern.removeprefix("*."))
    if host is None or not pattern.startswith("*."):
        return host
    return None if _is_address(host) else f"*.{host}"


def covers(pattern: str, host: str) -> bool:
    """`*.example.com` covers every name under example.com, but not example.com itself."""
    return pattern in (ANY_HOST, host) or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def _is_address(host: str) -> bool:
    return ":" in host or host.rpartition(".")[2].isdigit()
