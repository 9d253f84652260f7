"""A model for real agent programs. Titles and summaries are asked for at any time, so it answers by content.

Every piece of a conversation is one marked word: the prompt Q-x gets the answer A-x. If x starts with a key
of COMMANDS, a command C-x comes first, which prints R-x. A summary is S-made.
"""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_events
from tests.support.model_server import Call, Reply

COMMANDS = {
    "tool": "printf 'R%s\\n' -{0}",
    "fail": "printf 'R%s\\n' -{0}; exit 3",
    "long": "seq 1 20000; printf 'R%s\\n' -{0}; sleep 1",  # Qwen can lose the output of one that ends at once
    "hang": "touch started; sleep 100",
}
_WORD = re.compile(r"(?:(?<![\w-])|(?<=\\[nt]))[QACRS]-[a-z]+\d*\b")
_SUMMARY = re.compile(
    r"(?i)(create|provide|write|generate|produce)[^.]{0,60} summary|to summarize|state_snap"
)
_SHELLS = ("Bash", "bash", "run_shell_command", "exec_command")


def substance(body):
    """The marked words of a request's conversation, in order."""
    return _WORD.findall(json.dumps(_turns(body)))


def _turns(body):
    return body.get("messages") or body.get("input") or body.get("contents") or []


class Model(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._numbers = itertools.count(1)
        self.log = []  # each request's kind ("turn", "summary" or "aside"), its body, and the reply
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # programs are killed

    def last_turn(self):
        """The last request for the newest prompt. Some programs ask more of their own after its answer."""
        turns = [body for kind, body, _ in self.log if kind == "turn"]
        return next(body for body in reversed(turns) if not substance(body)[-1].startswith("A-"))

    def recorded(self, tool):
        """The replies whose usage the program writes down."""
        # Gemini CLI leaves out its summaries; opencode its titles, and a request whose tool never ended.
        kinds = {"gemini-cli": ("summary", "aside"), "opencode": ("aside",)}.get(tool, ())
        replies = [reply for kind, _, reply in self.log if kind not in kinds]
        return [reply for reply in replies if tool != "opencode" or "C-hang" not in str(reply.calls)]

    def answer(self, body):
        kind, reply = _scripted(body)
        reply.input_tokens += 7 * (number := next(self._numbers))
        self.log.append((kind, body, reply))
        return reply, number


def _scripted(body):
    reply = Reply(input_tokens=5000, cached_tokens=300, piece=1000)
    words, whole = substance(body), json.dumps(body)
    prompts = [word for word in words if word[0] == "Q"]
    said = [turn for turn in _turns(body) if turn.get("role") == "user"]
    offered = json.dumps(body.get("tools"))  # the history may name another program's shell
    shell = next((name for name in _SHELLS if f'"name": "{name}"' in offered), None)
    last = json.dumps(said[-1:])
    is_prompt = last.rstrip('"}] \\n').endswith(tuple(prompts))
    if _SUMMARY.search(last) and not is_prompt and "title" not in whole[:2000].lower():
        reply.text = "<state_snapshot>S-made</state_snapshot>" if "contents" in body else "S-made"
        return "summary", reply
    if not shell:
        reply.text = "A title"
        return "aside", reply
    name = prompts[-1][2:] if prompts else "more"  # some go on by themselves after a summary
    if (command := COMMANDS.get(name[:4])) and f"C-{name}" not in words:
        line = f"{command.format(name)} # C-{name}"
        arguments = {"cmd": line} if shell == "exec_command" else {"command": line, "description": "Run it"}
        reply.calls = [Call(shell, arguments)]
    else:
        reply.text = f"A-{name}"
        reply.input_tokens += 900_000 * name.startswith("big")
    return "turn", reply


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body, path = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.path.split("?")[0]
        if path.endswith(("count_tokens", ":countTokens")):
            return self._send("application/json", json.dumps({"input_tokens": 100, "totalTokens": 100}))
        formats = {"messages": "anthropic", "responses": "openai-responses", "completions": "openai-chat"}
        format = formats.get(path.rpartition("/")[2], "gemini")
        model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        reply, number = self.server.answer(body)
        whole, events = model_events.script(format, reply, model, self.server.server_port * 1000 + number)
        if not body.get("stream") and not path.endswith(":streamGenerateContent"):
            return self._send("application/json", json.dumps(whole))
        text = "".join(
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        return self._send("text/event-stream", text + "data: [DONE]\n\n" * (format == "openai-chat"))

    def _send(self, media_type, text):
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
