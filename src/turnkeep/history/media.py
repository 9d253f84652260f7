"""Fits attachments to what the target takes. Whatever cannot be sent leaves a labelled placeholder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from turnkeep.history import images, notices
from turnkeep.history.passes import Pass, ReachesBack
from turnkeep.history.quirks import WEB_IMAGES
from turnkeep.history.repairs import Report
from turnkeep.history.screening import Target
from turnkeep.model.charsets import encoding_of, is_utf8
from turnkeep.model.messages import File, Message, Opaque, Part, Text, ToolResult

_PDF = "application/pdf"
_BINARY = ("image/", "audio/", "video/", _PDF)


def text_of(file: File) -> str | None:
    """The content of a text file, whatever type it claims."""
    if file.data is None or (file.media_type.startswith(_BINARY) and file.media_type != "image/svg+xml"):
        return None
    if file.data.startswith(b"%PDF"):
        return None
    if encoding := file.encoding or _guessed_encoding(file):  # a guess only for what format 1 stored
        with suppress(LookupError):
            return file.data.decode(encoding, "replace")
    if not (file.media_type.startswith("text/") or is_utf8(file.data)):
        return None
    return None if b"\0" in file.data else file.data.decode("utf-8", "replace")


def with_encodings(message: Message) -> Message:
    """`message` with the encoding of each text file settled, so that no later request reads it otherwise."""
    part: Any
    for part in message.parts:
        kind = type(part)
        if kind is File or (
            kind is ToolResult and type(part.content) is list and File in map(type, part.content)
        ):
            return replace(message, parts=list(map(_settled, message.parts)))
    return message


def _settled(part: Any) -> Any:
    if type(part) is ToolResult and isinstance(part.content, list):
        return replace(part, content=list(map(_settled, part.content)))
    if type(part) is File and not part.encoding and (encoding := _guessed_encoding(part)):
        return replace(part, encoding=encoding)
    return part


def _guessed_encoding(file: File) -> str | None:
    if not file.data or not file.media_type.startswith("text/") or is_utf8(file.data):
        return None
    encoding = encoding_of(file.data)
    return None if "\0" in file.data.decode(encoding, "replace") else encoding


def _among(media_type: str, allowed: tuple[str, ...]) -> bool:
    return media_type in allowed or media_type.partition("/")[0] + "/" in allowed


def _files(message: Message) -> Iterator[File]:
    for part in message.parts:
        inner = part.content if isinstance(part, ToolResult) and isinstance(part.content, list) else [part]
        yield from (one for one in inner if isinstance(one, File))


class MediaFitting(Pass[Message]):
    """Goes from the newest file to the oldest, so that the oldest give way at a limit."""

    def __init__(self, target: Target, report: Report) -> None:
        self._target = target
        self._quirks = target.quirks
        self._report = report
        self._max_side = self._quirks.max_image_side
        self._files = self._images_given = 0
        self._images = self._others = self._bytes = 0  # of those that could be sent

    def run(self, messages: list[Message]) -> list[Message]:
        types = [file.media_type for message in messages for file in _files(message)]
        if not types:
            return messages
        quirks, side, repairs = self._quirks, self._max_side, self._report.repairs
        follows_files, earlier = self._files > 0, len(repairs)
        self._files += len(types)
        self._images_given += sum(one.startswith("image/") for one in types)
        if self._images_given > quirks.many_images:
            self._max_side = min(side, quirks.many_images_side)
        fitted = [
            self._message(message) if any(_files(message)) else message for message in reversed(messages)
        ]
        is_full = (
            self._images > quirks.max_images
            or self._others > quirks.max_files
            or self._bytes > quirks.max_media_bytes
        )
        if follows_files and (is_full or self._max_side != side):
            raise ReachesBack
        repairs[:] = repairs[earlier:] + repairs[:earlier]
        return fitted[::-1]

    def _message(self, message: Message) -> Message:
        parts: list[Part] = []
        for part in reversed(message.parts):
            if isinstance(part, File):
                if self._is_transcribed(part, message):
                    self._report.add("unsupported_media", "sent a spoken reply as its text", message)
                    continue
                part = self._fit(part, message)
            elif isinstance(part, ToolResult) and isinstance(part.content, list):
                content = [
                    self._fit(one, message) if type(one) is File else one for one in reversed(part.content)
                ]
                part = replace(part, content=content[::-1])
            parts.append(part)
        return replace(message, parts=parts[::-1])

    def _is_transcribed(self, file: File, message: Message) -> bool:
        """A placeholder in its own reply would teach the model to say one."""
        is_spoken = message.role == "assistant" and file.media_type.startswith("audio/")
        goes_back = type(file.wire) is dict and message.format in self._target.formats
        return is_spoken and not goes_back and Text in map(type, message.parts)

    def _fit(self, file: File, message: Message) -> Text | File:
        # A file in the provider's own form shows that it takes that type.
        own = file.wire is not None and message.format in self._target.formats
        may_hold_media = message.role in ("user", "tool") or (self._quirks.assistant_media and own)
        if not (own and may_hold_media) and (text := text_of(file)) is not None:
            return Text(notices.file_as_text(file, text))
        fitted = (
            self._sendable(file, own, message) if may_hold_media else f"{message.role} turns take no media"
        )
        if isinstance(fitted, File):
            if self._has_room(fitted):
                return fitted
            rule, why = "media_limit", "the request has reached its limit for media"
        else:
            rule, why = "unsupported_media", fitted
        self._report.add(rule, f"left out {notices.file_label(file)}: {why}", message)
        return Text(notices.file_left_out(file, why))

    def _sendable(self, file: File, own: bool, message: Message) -> File | str:
        """The file as it can be sent, or the reason why it cannot."""
        quirks, data = self._quirks, file.data
        if _among(file.media_type, quirks.refused_media_types) or (own and not quirks.media_types):
            return "this model does not take its type"
        if data is None:
            return self._link(file, file.url, own) if file.url else "its data is missing"
        if not data:
            return "it is empty"
        is_image = file.media_type.startswith("image/") or images.sniff(data)
        if data.startswith(b"%PDF") and file.media_type != _PDF:
            self._report.add("media_type", f"took {notices.file_label(file)} for the PDF it is", message)
            file, own = File(_PDF, data, file.name), False
        elif is_image and any(_among(one, quirks.media_types) for one in WEB_IMAGES):
            return self._image(file, data, message)
        if not quirks.media_types or not (own or _among(file.media_type, quirks.media_types)):
            return "this model does not take its type"
        if len(data) > quirks.max_file_bytes:
            return "it is too large"
        if file.media_type == _PDF:
            if b"%PDF" not in data[:1024]:
                return "it is not a readable PDF"
            # Pages in compressed object streams go uncounted, so this errs towards sending.
            if len(re.findall(rb"/Type\s*/Page\b", data)) > quirks.max_pdf_pages:
                return "it has too many pages"
        return file

    def _link(self, file: File, url: str, own: bool) -> File | str:
        if own:
            reachable = "://" in url and not url.startswith("file:")
        else:
            quirks = self._quirks
            reachable = url.startswith(quirks.url_schemes) and _among(file.media_type, quirks.url_media_types)
        return file if reachable else "this model cannot fetch it"

    def _image(self, file: File, data: bytes, message: Message) -> File | str:
        quirks = self._quirks
        media_type, side = images.sniff(data) or (file.media_type, 0)
        readable = side > 0 or media_type not in WEB_IMAGES
        fits = side <= self._max_side and len(data) <= quirks.max_image_bytes
        if readable and fits and _among(media_type, quirks.media_types):
            if media_type == file.media_type:
                return file
            self._report.add("media_type", f"sent {notices.file_label(file)} as {media_type}", message)
            return File(media_type, data, file.name)
        smaller = images.shrunk(data, self._max_side, quirks.max_image_bytes)
        if isinstance(smaller, str):
            return smaller
        self._report.add("image_converted", f"shrank or converted {notices.file_label(file)}", message)
        return File(*smaller, file.name)

    def _has_room(self, file: File) -> bool:
        self._bytes += len(file.data or b"")
        if file.media_type.startswith("image/"):
            self._images += 1
            within_count = self._images <= self._quirks.max_images
        else:
            self._others += 1
            within_count = self._others <= self._quirks.max_files
        return within_count and self._bytes <= self._quirks.max_media_bytes


def with_result_media_moved(messages: list[Message], target: Target, report: Report) -> list[Message]:
    """Media that a result cannot hold follows the round's last result, in a user message."""
    out: list[Message] = []
    moved: list[Part] = []
    for message in messages:
        if type(message.parts[0]) is not ToolResult:
            if moved:
                out.append(Message("user", moved, synthetic=True))
                moved = []
        elif any(_files(message)):
            message = replace(
                message, parts=[_move(part, moved, message, target, report) for part in message.parts]
            )
        out.append(message)
    return [*out, Message("user", moved, synthetic=True)] if moved else out


def _move(part: Part, moved: list[Part], message: Message, target: Target, report: Report) -> Part:
    if not isinstance(part, ToolResult) or isinstance(part.content, str):
        return part
    content: list[Text | File | Opaque] = []
    for one in part.content:
        if isinstance(one, File) and not _result_can_hold(one, message, target):
            moved += [Text(notices.media_heading(part)), replace(one, wire=None)]
            report.add("result_media", f"moved media after the result of {part.call_id}", message)
            one = Text(notices.MEDIA_FOLLOWS)
        content.append(one)
    return replace(part, content=content)


def _result_can_hold(file: File, message: Message, target: Target) -> bool:
    allowed = target.quirks.result_media_types
    own = file.wire is not None and message.format in target.formats
    is_unlisted = not _among(file.media_type, target.quirks.media_types)
    return _among(file.media_type, allowed) or (own and is_unlisted and bool(allowed))
