"""Serves the viewer on a loopback port."""

import errno
import os
import secrets
import socket
from contextlib import ExitStack, closing, suppress

import uvicorn

from turnkeep.inspection import Target
from turnkeep.model.errors import TurnkeepError
from turnkeep.web.app import new_app
from turnkeep.web.source import StoreSource

HOST = "127.0.0.1"
USUAL_PORT = 8765


class Server:
    """It listens from the moment it is made, so `address` works at once; `run` answers."""

    def __init__(self, target: Target, namespace: str, port: int | None) -> None:
        token = secrets.token_urlsafe(24)
        with ExitStack() as stack:
            source = stack.enter_context(closing(StoreSource(target, namespace)))
            self._socket = stack.enter_context(_listen(port))
            self._app = new_app(source, token)
            self.close = stack.pop_all().close
        self.address = f"http://{HOST}:{self._socket.getsockname()[1]}/?token={token}"

    def run(self) -> None:
        config = uvicorn.Config(
            self._app,
            access_log=False,  # it would print the token
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([self._socket])


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(TurnkeepError):
            return _listen(USUAL_PORT)
        port = 0
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        way_out = "choose another with --port, or leave --port out"
        if error.errno == errno.EADDRINUSE:
            raise TurnkeepError(f"port {port} is already in use; {way_out}", code="port_in_use") from error
        cause = os.strerror(error.errno) if error.errno else error
        raise TurnkeepError(f"cannot listen on port {port} ({cause}); {way_out}", code="bad_port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small replies wait 40 ms
    return listener
