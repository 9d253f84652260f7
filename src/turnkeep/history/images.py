"""Reads an image's type and size from its header, and shrinks it if Pillow is installed."""

import io
from functools import lru_cache
from struct import error as ShortHeader
from struct import unpack_from

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def sniff(data: bytes) -> tuple[str, int] | None:
    """The media type and longest side of a PNG, GIF, JPEG or WebP. Pillow is optional, so not used here."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            return "image/png", max(unpack_from(">II", data, 16))
        if data.startswith((b"GIF87a", b"GIF89a")):
            return "image/gif", max(unpack_from("<HH", data, 6))
        if data.startswith(b"\xff\xd8\xff"):
            return "image/jpeg", _jpeg_side(data)
        if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            return "image/webp", _webp_side(data)
    except ShortHeader:
        pass
    return None


def _jpeg_side(data: bytes) -> int:
    at = 2
    while True:
        lead, marker, length = unpack_from(">BBH", data, at)
        if lead != 0xFF or marker == 0xFF:  # padding
            at += 1
        elif marker in _JPEG_FRAMES:
            return int(max(unpack_from(">HH", data, at + 5)))
        else:
            at += 2 + length


def _webp_side(data: bytes) -> int:
    if data[12:16] == b"VP8X":
        return 1 + max(int.from_bytes(side, "little") for side in unpack_from("3s3s", data, 24))
    if data[12:16] == b"VP8L":
        (bits,) = unpack_from("<I", data, 21)
        return int(1 + max(bits & 0x3FFF, bits >> 14 & 0x3FFF))
    return int(max(side & 0x3FFF for side in unpack_from("<HH", data, 26)))


@lru_cache(maxsize=128)  # every request of a session would otherwise redo the same work
def shrunk(data: bytes, max_side: int, max_bytes: int) -> tuple[str, bytes] | str:
    """A PNG or JPEG within both limits, or the reason why there is none."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return "it needs converting, which takes turnkeep[images]"
    try:
        with Image.open(io.BytesIO(data)) as source:
            kinds = ("JPEG",) if source.format == "JPEG" else ("PNG", "JPEG")
            image = ImageOps.exif_transpose(source).convert("RGBA")
        side = min(max_side, max(image.size))
        while side:
            image.thumbnail((side, side))
            flat = Image.new("RGB", image.size, "white")
            flat.paste(image, mask=image)
            for kind in kinds:
                buffer = io.BytesIO()
                flat.save(buffer, kind, quality=85)
                if buffer.tell() <= max_bytes:
                    return f"image/{kind.lower()}", buffer.getvalue()
            side = side * 2 // 3
    except Exception:  # Pillow's decoders raise many types, and one bad image must not block a session
        return "it is not a readable image"
    return "it is too large"
