"""A loopback model API with scripted replies, for the real anthropic, openai and google-genai clients.

    with ModelServer([Reply("Let me look.", calls=[Call("read", {"path": "a"})]), Reply("Done.")]) as server:
        client = server.client("anthropic")  # or point any SDK at server.base_url("anthropic")

A script is a list of `Reply` and `Failure`, taken in order, or a function from a `Request` to one. A
history that the checker faults gets a 400 and takes nothing from the script.
"""

import base64
import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_events
from tests.support.checker import violations


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = ""  # default: unique on this server


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    input_tokens: int = 100
    output_tokens: int = 20
    cached_tokens: int = 0
    piece: int = 8  # characters for each delta
    delay: float = 0  # seconds between events
    cut_after: int | None = None  # drop the connection after this many events
    hang_after: int | None = None  # fall silent after this many events, until the server closes


@dataclass
class Failure:
    status: int = 500
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    format: str
    body: dict
    violations: list[str]
    headers: dict


def signature(number):
    """The signature that the server puts on the reasoning of its reply with this number, from 1."""
    return base64.b64encode(f"signature-{number:05}".encode()).decode()


class ModelServer:
    def __init__(self, script=(), *, chat_format="openai-chat"):
        self.script = script if callable(script) else list(script)
        self.chat_format = chat_format  # the dialect by which /chat/completions is judged
        self.requests: list[Request] = []
        self.hanging = threading.Event()
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._replies = 0
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    @property
    def rejections(self):
        return [problem for request in self.requests for problem in request.violations]

    def base_url(self, format):
        return self.url if format in ("anthropic", "gemini") else f"{self.url}/v1"

    def client(self, format):
        """The provider's real client, with no retries."""
        if format == "gemini":
            from google import genai

            return genai.Client(api_key="test", vertexai=False, http_options={"base_url": self.url})
        if format == "anthropic":
            from anthropic import Anthropic as Client
        else:
            from openai import OpenAI as Client
        return Client(api_key="test", base_url=self.base_url(format), max_retries=0)

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            if request.violations:
                return Failure(400, "; ".join(request.violations)), 0
            self._replies += 1
            number = self._replies
            if not callable(self.script):
                return (self.script.pop(0) if self.script else Failure(500, "the script has run out")), number
        return self.script(request), number


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_POST(self):
        server = self.server.model
        size = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(size)) < size:
            return
        body, path = json.loads(data), self.path.partition("?")[0]
        streamed = body.get("stream") or path.endswith(":streamGenerateContent")
        if match := re.search(r"/models/(.+):\w+$", path):
            format, body = "gemini", {"model": match[1], **body}
        else:
            ends = {
                "messages": "anthropic",
                "responses": "openai-responses",
                "completions": server.chat_format,
            }
            format = ends[path.rpartition("/")[2]]
        reply, number = server._answer(Request(format, body, violations(body, format), dict(self.headers)))
        if isinstance(reply, Failure):
            kind = "invalid_request_error" if reply.status == 400 else "api_error"
            error = {"type": kind, "message": reply.message, "code": reply.status}
            self._send_json(reply.status, {"type": "error", "error": error}, reply.headers)
            return
        whole, events = model_events.script(format, reply, body.get("model", ""), number, signature(number))
        if streamed:
            self._send_stream(events, reply, format)
        else:
            self._send_json(200, whole, {})

    def _send_json(self, status, value, headers):
        data = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(data)

    def _send_stream(self, events, reply, format):
        server = self.server.model
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for count, event in enumerate(events):
            if count == reply.hang_after:
                server.hanging.set()
                server._closing.wait()
            if count in (reply.cut_after, reply.hang_after):
                self.close_connection = True
                return
            name = f"event: {event['type']}\n" if "type" in event else ""
            self._send_chunk(f"{name}data: {json.dumps(event)}\n\n")
            time.sleep(reply.delay)
        if format == server.chat_format:
            self._send_chunk("data: [DONE]\n\n")
        self._send_chunk("")

    def _send_chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
