"""The encoding of bytes that came without one."""

import json

# Browsers use these names for Windows' own code pages; Python uses them for narrower ones, or not at all.
_CODECS = {"Shift_JIS": "cp932", "GBK": "gb18030", "EUC-KR": "cp949", "Big5": "cp950", "windows-874": "cp874"}


def encoding_of(data: bytes) -> str:
    """The likeliest codec. Another version of the detector may guess otherwise."""
    # UTF-8 never comes here, so most programs need not load it.
    import chardetng_py  # type: ignore[import-untyped]

    # The detector, Firefox's, knows nothing wider than a byte.
    if (unicode := json.detect_encoding(data)) != "utf-8":
        return unicode
    # A Western domain settles ties: without one, "naïve" is taken for Baltic.
    name: str = chardetng_py.detect(data, allow_utf8=True, tld=b"fr")
    return _CODECS.get(name, name.lower())


def is_utf8(data: bytes) -> bool:
    try:
        data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return False
    return True
