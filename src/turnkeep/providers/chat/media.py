"""The audio and images that a Chat reply holds in fields of their own, beside its content."""

from turnkeep.model.messages import File, Opaque, Part, Text
from turnkeep.providers.shapes import Json, from_base64, label

AUDIO = "audio"
IMAGES = "images"
_SOUNDS = ((b"RIFF", "wav"), (b"ID3", "mpeg"), (b"\xff\xfb", "mpeg"), (b"fLaC", "flac"), (b"OggS", "ogg"))


def sound(data: bytes, wire: str | None = AUDIO) -> File:
    """A reply does not say its audio's type. What has no header is raw samples."""
    subtype = next((name for start, name in _SOUNDS if data.startswith(start)), "pcm")
    return File(f"audio/{subtype}", data, wire=wire)


def audio_parts(audio: Json) -> tuple[list[Part], Json]:
    """The parts of an `audio` field, and its skeleton."""
    parts: list[Part] = []
    skeleton = dict(audio)
    if transcript := label(audio, "transcript"):
        parts.append(Text(transcript, AUDIO))
        skeleton["transcript"] = ""
    data, kept = from_base64(label(audio, "data"))
    if data:
        parts.append(sound(data))
        skeleton["data"] = kept
    if not parts and label(audio, "id"):
        parts.append(Opaque({AUDIO: audio}, "[A spoken reply, which another provider holds.]"))
    return parts, skeleton
