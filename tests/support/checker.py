"""A strict judge of requests, written from the providers' rules. It imports nothing from turnkeep.

`violations(request, format)` takes a `History.request` or an HTTP request's JSON body.
"""

import base64
import io
import json
import re

from PIL import Image

SKIP_SIGNATURE = "skip_thought_signature_validator"
ID_PATTERNS = {
    "anthropic": r"[a-zA-Z0-9_-]{1,64}",
    "bedrock": r"[a-zA-Z0-9_-]{1,64}",
    "openai-chat": r".{1,40}",
    "deepseek": r".{1,40}",
    "kimi": r".{1,128}",
    "mistral": r"[a-zA-Z0-9]{9}",
    "openai-responses": r".{1,64}",
}
NEW_CLAUDE, NEW_GEMINI = r"claude-\w+-(4-[6-9]\b|[5-9])", r"gemini-(3\.[6-9]|[4-9])"


def violations(request, format):
    judge = {
        "anthropic": Anthropic,
        "openai-responses": Responses,
        "gemini": Gemini,
        "bedrock": Bedrock,
        **dict.fromkeys(("openai-chat", "mistral", "deepseek", "kimi"), Chat),
    }[format](request, format)
    return judge.run()


def blank(text):
    return not isinstance(text, str) or not text.strip()


class Judge:
    key = "messages"

    def __init__(self, request, format):
        self.request, self.format = request, format
        self.model = request.get("model") or request.get("modelId") or ""
        self.found, self.where = [], "request"
        self.ids, self.sides = set(), []

    def run(self):
        try:
            text = json.dumps(self.request, allow_nan=False, ensure_ascii=False, default=bytes.hex)
            text.encode("utf-8")
        except (ValueError, TypeError) as error:
            self.fail(f"not strict JSON: {error}")
        messages = self.request.get(self.key)
        if isinstance(messages, str) and self.format == "openai-responses":
            return self.found
        if not self.expect(isinstance(messages, list) and messages, "no messages"):
            return self.found
        try:
            self.check(messages)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            self.fail(f"wrong shape: {error!r}")
        return self.found

    def each(self, messages):
        for index, message in enumerate(messages):
            self.where = f"{self.key}[{index}]"
            yield message
        self.where = "end"

    def fail(self, text):
        self.found.append(f"{self.where}: {text}")

    def expect(self, condition, text):
        if not condition:
            self.fail(text)
        return bool(condition)

    def call(self, id, name, longest_name=64):
        self.expect(re.fullmatch(ID_PATTERNS[self.format], id, re.DOTALL), f"illegal call id {id!r}")
        self.expect(id not in self.ids, f"repeated call id {id!r}")
        self.expect(re.fullmatch(f"[a-zA-Z0-9_-]{{1,{longest_name}}}", name), f"illegal tool name {name!r}")
        self.ids.add(id)

    def arguments(self, text):
        def refuse(constant):
            raise ValueError(constant)

        try:
            value = json.loads(text, parse_constant=refuse)
            json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, TypeError):
            value = None
        self.expect(isinstance(value, dict), f"arguments are not a JSON object: {text!r:.60}")

    def image(self, data, media_type, max_bytes, max_side=65_535):
        try:
            data = base64.b64decode(data, validate=True) if isinstance(data, str) else data
            with Image.open(io.BytesIO(data)) as image:
                actual, side = image.get_format_mimetype(), max(image.size)
        except (ValueError, OSError):
            return self.fail("unreadable image")
        self.expect(actual == media_type, f"an {actual} is labelled {media_type}")
        self.expect(
            actual in ("image/png", "image/jpeg", "image/gif", "image/webp"), f"{actual} is not taken"
        )
        self.expect(len(data) <= max_bytes and side <= max_side, "image too large")
        return self.sides.append(side)

    def image_url(self, url):
        if match := re.fullmatch(r"data:(.*?);base64,(.*)", url, re.DOTALL):
            self.image(match[2], match[1], 20_000_000)
        else:
            self.expect(url.startswith(("http://", "https://")), f"unusable image URL {url!r:.60}")

    def ending(self, is_assistant):
        no_prefill = NEW_GEMINI if self.format == "gemini" else NEW_CLAUDE
        self.expect(not (is_assistant and re.search(no_prefill, self.model)), "this model takes no prefill")


class Anthropic(Judge):
    def check(self, messages):
        system = self.request.get("system", [])
        system = [{"type": "text", "text": system}] if isinstance(system, str) else system
        self.expect(
            all(one["type"] == "text" and not blank(one["text"]) for one in system), "blank system text"
        )
        tools = self.request.get("tools", [])
        self.expect(
            all("input_schema" in tool or "type" in tool for tool in tools), "a tool lacks its schema"
        )
        self.marks = sum(bool(one.get("cache_control")) for one in [*system, *tools])
        self.expect(messages[0]["role"] == "user", "the first message is not the user's")
        waiting, self.server_calls = [], set()
        for message in self.each(messages):
            role, blocks = message["role"], message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            self.expect(role in ("user", "assistant"), f"illegal role {role}")
            self.expect(blocks, "empty content")
            kinds = [block["type"] for block in blocks]
            answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            self.expect(sorted(answers) == sorted(waiting), f"calls {waiting} are answered by {answers}")
            self.expect(set(kinds[: len(answers)]) <= {"tool_result"}, "results do not come first")
            self.expect(not kinds or "thinking" not in kinds[-1], "a message ends in thinking")
            if role == "user" and len(answers) < len(blocks):
                self.expect(not self.server_calls, "a server tool call has no result")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            said = [at for at, block in enumerate(blocks) if not blank(block.get("text"))]
            for at, block in enumerate(blocks):
                if not (said and said[0] < at < said[-1] and block.get("text", "").isspace()):
                    self.block(block, role)
        self.expect(not waiting, f"calls {waiting} are unanswered")
        self.expect(self.marks <= 4, "over four cache marks")
        limit = 2000 if len(self.sides) > 20 else 8000
        self.expect(
            len(self.sides) <= 100 and max(self.sides, default=0) <= limit, "too many or too large images"
        )
        if role == "assistant" and blocks:
            self.expect(not blocks[-1].get("text", "")[-1:].isspace(), "a prefill ends in whitespace")
            self.ending(not any("server_tool" in kind or kind.endswith("_tool_result") for kind in kinds))

    def block(self, block, role):
        kind = block["type"]
        self.marks += bool(block.get("cache_control"))
        if kind == "text":
            self.expect(not blank(block["text"]), "blank text")
            self.expect("parsed_output" not in block, "an SDK-only field")
        elif kind == "tool_use":
            self.call(block["id"], block["name"], 128)
            self.expect(
                role == "assistant" and isinstance(block["input"], dict), "a misplaced or malformed call"
            )
        elif kind == "tool_result":
            content = block.get("content")
            self.expect(role == "user", "a result outside a user message")
            self.expect(content or not block.get("is_error"), "an error result without content")
            for inner in content if isinstance(content, list) else ():
                self.block(inner, "result")
        elif kind in ("thinking", "redacted_thinking"):
            self.expect(
                role == "assistant" and (block.get("signature") or block.get("data")), "unsigned thinking"
            )
        elif kind in ("image", "document"):
            source = block["source"]
            self.expect(role != "assistant", "media from the assistant")
            if source["type"] == "base64" and kind == "image":
                self.image(source["data"], source["media_type"], 3_932_160)
            elif source["type"] == "base64":
                self.expect(
                    source["media_type"] == "application/pdf" and source["data"], "a document is no PDF"
                )
        elif kind in ("server_tool_use", "mcp_tool_use"):
            self.server_calls.add(block["id"])
        elif kind.endswith("_tool_result"):
            self.expect(block["tool_use_id"] in self.server_calls, "a server result has no call")
            self.server_calls.discard(block["tool_use_id"])
        else:
            declared = [tool.get("name") for tool in self.request.get("tools", [])]
            self.expect(kind != "tool_reference" or block["tool_name"] in declared, "an undeclared tool")
            known = ("compaction", "search_result", "container_upload", "tool_reference", "fallback")
            self.expect(kind in known, f"unknown block {kind}")


class Chat(Judge):
    def check(self, messages):
        for tool in self.request.get("tools", []):
            self.expect(tool[tool["type"]]["name"], "a nameless tool")
        waiting, previous = [], "start"
        for message in self.each(messages):
            role = message["role"]
            self.expect(
                role in ("system", "developer", "user", "assistant", "tool", "function"),
                f"illegal role {role}",
            )
            if role == "tool":
                if self.expect(message["tool_call_id"] in waiting, "a result answers no call"):
                    waiting.remove(message["tool_call_id"])
            else:
                self.expect(not waiting, f"calls {waiting} are unanswered")
                waiting = self.assistant(message) if role == "assistant" else []
            self.content(message.get("content"), role)
            if self.format == "mistral":
                self.expect(
                    (previous, role) not in (("tool", "user"), ("start", "assistant")), "illegal order"
                )
                self.expect(role != "system" or previous in ("start", "system"), "a late system message")
            previous = role
        self.expect(not waiting, f"calls {waiting} are unanswered")
        if self.format == "mistral":
            self.expect(
                previous in ("user", "tool") or messages[-1].get("prefix"), "a final assistant message"
            )

    def assistant(self, message):
        calls = message.get("tool_calls")
        self.expect(calls != [], "an empty list of calls")
        self.expect(calls or message.get("content"), "an assistant message with nothing in it")
        if calls and self.format in ("deepseek", "kimi"):
            given = message.get("reasoning_content")  # only Kimi refuses an empty one
            self.expect(
                given or (given == "" and self.format == "deepseek"), "calls without reasoning_content"
            )
        for call in calls or ():
            self.call(call["id"], call[call["type"]]["name"])
            if call["type"] == "function":
                self.arguments(call["function"]["arguments"])
        return [call["id"] for call in calls or ()]

    def content(self, content, role):
        if role not in ("assistant", "tool"):
            self.expect(content, "empty content")
        if isinstance(content, str) or (content is None and role == "assistant"):
            return
        allowed = {
            "user": ("text", "image_url", "file", "input_audio"),
            "assistant": ("text", "refusal", "thinking"),
        }
        self.expect(content, "an empty list of parts")
        for part in content:
            self.expect(part["type"] in allowed.get(role, ("text",)), f"{part['type']} in a {role} message")
            self.expect(part["type"] == "text" or self.format != "deepseek", "media for a text-only model")
            if part["type"] == "image_url":
                image = part["image_url"]
                self.image_url(image if isinstance(image, str) else image["url"])


class Responses(Judge):
    key = "input"

    def check(self, items):
        for tool in self.request.get("tools", []):
            self.expect(tool["type"] != "function" or tool["name"], "a nameless tool")
        waiting, item_ids, after_reasoning = {}, set(), False
        for item in self.each(items):
            kind, id = item.get("type", "message"), item.get("id")
            if id is not None:
                prefix = {"function_call": "fc", "reasoning": "rs", "message": "msg"}.get(kind, "")
                self.expect(
                    re.fullmatch(r"[\w-]{1,64}", id, re.ASCII) and id.startswith(prefix), f"illegal id {id}"
                )
                self.expect(id not in item_ids, f"repeated item id {id}")
                item_ids.add(id)
            from_model = not kind.endswith("_output") and item.get("role", "assistant") == "assistant"
            self.expect(from_model or not after_reasoning, "reasoning lacks its following item")
            after_reasoning = kind == "reasoning"
            if kind == "reasoning":
                self.expect(isinstance(item.get("summary"), list), "reasoning lacks its summary")
                self.expect(
                    item.get("encrypted_content") or self.request.get("store"), "unresolvable reasoning"
                )
            elif kind == "message":
                self.expect(item["role"] in ("user", "assistant", "system", "developer"), "illegal role")
                self.expect(item["content"], "empty content")
                self.content(item["content"], item["role"])
            elif kind.endswith("_call_output"):
                self.expect(waiting.pop(item["call_id"], "") + "_output" == kind, "an output answers no call")
                if kind == "function_call_output":
                    self.content(item["output"], "user")
            elif "call_id" in item:
                self.call(item["call_id"], item.get("name", kind))
                waiting[item["call_id"]] = kind
                if kind == "function_call":
                    self.arguments(item["arguments"])
        self.expect(not waiting, f"calls {list(waiting)} are unanswered")
        self.expect(not after_reasoning, "reasoning lacks its following item")

    def content(self, content, role):
        allowed = (
            ("output_text", "refusal") if role == "assistant" else ("input_text", "input_image", "input_file")
        )
        for part in () if isinstance(content, str) else content:
            self.expect(part["type"] in allowed, f"{part['type']} in a {role} message")
            if part.get("image_url"):
                self.image_url(part["image_url"])


def camel(part):
    return {
        re.sub(r"_(\w)", lambda match: match[1].upper(), key): value
        for key, value in part.items()
        if value is not None
    }


class Gemini(Judge):
    key = "contents"

    def check(self, contents):
        waiting, previous, unsigned = [], None, []
        for content in self.each(contents):
            role, parts = content.get("role") or "user", [camel(part) for part in content["parts"]]
            self.expect(role in ("user", "model"), f"illegal role {role}")
            self.expect(parts, "no parts")
            for part in parts:
                self.part(part)
            calls = [part for part in parts if "functionCall" in part]
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            named = [(answer["name"], answer.get("id")) for answer in answers]
            self.expect(named == waiting, f"calls {waiting} are answered by {named}")
            self.expect(all(isinstance(one["response"], dict) for one in answers), "a response is no object")
            self.expect(role == "user" or not answers, "a response in a model turn")
            if calls:
                self.expect((previous, role) == ("user", "model"), "a call turn does not follow a user turn")
                unsigned += [] if calls[0].get("thoughtSignature") else [self.where]
            if role == "user" and not answers:
                unsigned = []
            waiting = [(call["functionCall"]["name"], call["functionCall"].get("id")) for call in calls]
            previous = role
        self.expect(not waiting, f"calls {waiting} are unanswered")
        self.expect(not unsigned or re.search(r"gemini-[12]", self.model), f"unsigned calls at {unsigned}")
        self.ending(previous == "model")

    def part(self, part):
        self.expect(any(value for key, value in part.items() if key != "thought"), "a part without data")
        self.expect("type" not in part, "another provider's block")
        if "functionCall" in part:
            call = part["functionCall"]
            self.expect(re.fullmatch(r"[a-zA-Z_][\w.:-]{0,127}", call["name"], re.ASCII), "illegal tool name")
            self.expect(isinstance(call.get("args") or {}, dict), "args are no object")
        if "inlineData" in part:
            blob = camel(part["inlineData"])
            self.expect(blob["data"] and len(blob["data"]) < 20_000_000, "empty or oversized media")
            self.expect(
                re.match(r"image/(png|jpeg|webp|hei)|audio/|video/|text/|application/pdf", blob["mimeType"]),
                "a type not taken",
            )


class Bedrock(Judge):
    def check(self, messages):
        self.expect(
            all(not blank(one.get("text", "x")) for one in self.request.get("system", [])),
            "blank system text",
        )
        waiting, self.documents = [], []
        for index, message in enumerate(self.each(messages)):
            role, blocks = message["role"], message["content"]
            self.expect(role == ("user", "assistant")[index % 2], "roles do not alternate from the user")
            self.expect(
                blocks and all(len(block) == 1 for block in blocks), "no blocks, or one with two keys"
            )
            kinds = [next(iter(block)) for block in blocks]
            answers = [
                one["toolResult"]["toolUseId"]
                for one in blocks
                if "toolResult" in one and "type" not in one["toolResult"]
            ]
            self.expect(sorted(answers) == sorted(waiting), f"calls {waiting} are answered by {answers}")
            self.expect(set(kinds[: len(answers)]) <= {"toolResult"}, "results do not come first")
            self.expect("document" not in kinds or "text" in kinds, "a document without text")
            self.expect(kinds[-1:] != ["reasoningContent"], "a message ends in reasoning")
            waiting = [
                one["toolUse"]["toolUseId"]
                for one in blocks
                if "toolUse" in one and "type" not in one["toolUse"]
            ]
            for block in blocks:
                self.block(block, role)
        self.expect(not waiting, f"calls {waiting} are unanswered")
        self.expect(
            not self.ids or self.request.get("toolConfig", {}).get("tools"), "tool blocks without toolConfig"
        )
        self.expect(len(self.sides) <= 20 and len(self.documents) <= 5, "too much media")
        self.expect(len(set(self.documents)) == len(self.documents), "documents share a name")
        self.ending(role == "assistant")

    def block(self, block, role):
        ((kind, body),) = block.items()
        self.expect(role == "user" or kind not in ("image", "document", "video"), "media from the assistant")
        if kind == "text":
            self.expect(not blank(body), "blank text")
        elif kind == "toolUse":
            self.call(body["toolUseId"], body["name"])
            self.expect(
                role == "assistant" and isinstance(body["input"], dict), "a misplaced or malformed call"
            )
        elif kind == "toolResult":
            self.expect(body["content"], "an empty result")
            for inner in body["content"]:
                self.block(inner, "user")
        elif kind == "reasoningContent":
            self.expect(
                body.get("redactedContent") or body["reasoningText"].get("signature"), "unsigned reasoning"
            )
        elif kind == "image" and "bytes" in body["source"]:
            self.expect(isinstance(body["source"]["bytes"], bytes), "boto3 wants bytes")
            self.image(body["source"]["bytes"], f"image/{body['format']}", 3_932_160, 8000)
        elif kind == "document":
            self.documents.append(body["name"])
            self.expect(
                re.fullmatch(r"[a-zA-Z0-9_()\[\]-]+( [a-zA-Z0-9_()\[\]-]+)*", body["name"]),
                "illegal document name",
            )
