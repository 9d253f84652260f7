"""The conversations that every store is given: seeded ones, or real pi sessions."""

import json
import random
import string
from itertools import accumulate
from pathlib import Path
from typing import Any

import zstandard

from benchmarks.bench import Messages

_LINE_SHAPES = (
    "import {{ {0} }} from './{1}.js';",
    "const {0} = this.{1}.{2}({3});",
    "if ({0}.{1} === undefined) {{",
    "return {0}({1}, {2});",
    "// {0} {1} {2} {3}",
    "private {0}({1}: string, {2}: number): void {{",
    "this.{0}.{1}(new {2}({3}));",
    "{0}: {1},",
    "}}",
    "}}",
    "}});",
    "",
)


def seeded(lengths: tuple[int, ...] = (990, 914), seed: int = 1) -> list[Messages]:
    """Long coding sessions. Sizes, the share of tool results and compressibility follow real ones."""
    return [_Coder(random.Random(f"{seed}-{index}")).session(count) for index, count in enumerate(lengths)]


class _Coder:
    """An agent that reads and edits the same few files again and again, which is why sessions compress."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        syllables = [a + b for a in "bcdfghklmnprstvw" for b in ("a", "e", "i", "o", "on", "er", "et")]
        self._words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(2000)]
        self._weights = list(accumulate(1 / rank**1.2 for rank in range(1, len(self._words) + 1)))
        self._files = {f"src/{self._pick(1)[0]}/part{n}.ts": self._code(2000) for n in range(30)}

    def _pick(self, count: int) -> list[str]:
        return self._rng.choices(self._words, cum_weights=self._weights, k=count)

    def _code(self, lines: int) -> str:
        shapes = self._rng.choices(_LINE_SHAPES, k=lines)
        return "\n".join("\t" * self._rng.randint(1, 3) + shape.format(*self._pick(4)) for shape in shapes)

    def _size(self, median: int, spread: float) -> int:
        return int(median * self._rng.lognormvariate(0, spread)) + 1

    def _text(self, median: int, spread: float = 1.0) -> dict[str, Any]:
        words = self._pick(self._size(median, spread) // 6 + 1)
        return {"type": "text", "text": " ".join(words).capitalize() + "."}

    def _excerpt(self, path: str, size: int) -> str:
        text = self._files[path]
        start = self._rng.randrange(max(1, len(text) - size))
        return text[start : start + size]

    def _tool(self) -> tuple[str, dict[str, Any], str]:
        path = self._rng.choices(list(self._files), [1 / rank**1.3 for rank in range(1, 31)])[0]
        kind = self._rng.random()
        if kind < 0.25:
            return "read", {"path": path}, self._excerpt(path, self._size(1900, 1.4))
        if kind < 0.55:
            old = self._excerpt(path, self._size(600, 1.1))
            arguments = {"path": path, "oldText": old, "newText": old + self._code(4)}
            return "edit", arguments, f"Successfully replaced text in {path}."
        command = f"grep -n '{self._pick(1)[0]}' {path} | head -{self._rng.randint(5, 50)}"
        return "bash", {"command": command}, self._excerpt(path, self._size(180, 1.3))

    def session(self, count: int) -> Messages:
        rng, messages = self._rng, Messages()
        while len(messages) < count:
            messages.append({"role": "user", "content": [self._text(80)]})
            while rng.random() < 0.87:
                name, arguments, output = self._tool()
                id = "toolu_01" + "".join(rng.choices(string.ascii_letters + string.digits, k=22))
                call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
                remarks = [self._text(90)] if rng.random() < 0.5 else []
                messages += [{"role": "assistant", "content": [*remarks, call]}, _result(id, output)]
            messages.append({"role": "assistant", "content": [self._text(500)]})
        return messages[:count]


def _result(id: str, text: str, is_error: bool = False) -> dict[str, Any]:
    block = {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": text}]}
    return {"role": "user", "content": [{**block, "is_error": True} if is_error else block]}


def real(path: Path) -> list[Messages]:
    """Every message of a pi session, or of the two longest under a folder."""
    files = [path] if path.is_file() else sorted(path.rglob("*.jsonl"))
    return sorted(filter(None, map(_pi_session, files)), key=len, reverse=True)[:2]


def _pi_session(path: Path) -> Messages:
    with path.open("rb") as file:
        try:
            if json.loads(file.readline())["type"] != "session":
                return []
        except (ValueError, KeyError, TypeError):
            return []
        records = [json.loads(line) for line in file if line.strip()]
    return [_pi_message(record["message"]) for record in records if record["type"] == "message"]


def _pi_message(message: dict[str, Any]) -> dict[str, Any]:
    role, content = message["role"], message.get("content", [])
    if role == "toolResult":
        text = "".join(block.get("text", "") for block in content)
        return _result(message["toolCallId"], text, message.get("isError", False))
    if role == "bashExecution":
        content = f"$ {message['command']}\n{message['output']}"
    blocks = content if isinstance(content, str) else [_pi_block(block) for block in content]
    return {"role": "assistant" if role == "assistant" else "user", "content": blocks}


def _pi_block(block: dict[str, Any]) -> dict[str, Any]:
    match block["type"]:
        case "toolCall":
            return {"type": "tool_use", "id": block["id"], "name": block["name"], "input": block["arguments"]}
        case "thinking":
            signature = block.get("thinkingSignature", "")
            return {"type": "thinking", "thinking": block["thinking"], "signature": signature}
        case "image":
            source = {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}
            return {"type": "image", "source": source}
    return {"type": "text", "text": block["text"]}


def encoded(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def shape(sessions: list[Messages]) -> dict[str, float]:
    """The figures by which one workload is like another."""
    payloads = [encoded(message) for messages in sessions for message in messages]
    sizes = sorted(map(len, payloads))
    total, compress = sum(sizes), zstandard.ZstdCompressor(level=3).compress
    return {
        "messages": len(sizes),
        "bytes": total,
        "median": sizes[len(sizes) // 2],
        "p95": sizes[len(sizes) * 95 // 100],
        "results": sum(len(payload) for payload in payloads if b'"type":"tool_result"' in payload) / total,
        "zstd_each": total / sum(len(compress(payload)) for payload in payloads),
        "zstd_whole": total / sum(len(compress(encoded(messages))) for messages in sessions),
    }


def describe(sessions: list[Messages]) -> str:
    return (
        "{messages:,} messages, {bytes:,} bytes (median {median:,}, p95 {p95:,}), {results:.0%} tool results;"
        " zstd packs them {zstd_each:.1f}× one by one and {zstd_whole:.1f}× by session"
    ).format_map(shape(sessions))
