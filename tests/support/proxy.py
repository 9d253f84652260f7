"""A loopback proxy in front of a test's own PostgreSQL server, which loses connections on cue."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """Add to `cuts` what is to happen to each of the next commits.

    "before": it never reaches the server. "after": the server commits, and the answer is lost.
    "late": the client is cut off, and the commit waits in the network until `deliver_late()`.
    "silent before" and "silent after": as the first two, but the connection stays open and says nothing.
    """

    def __init__(self, server_port):
        self.cuts = []
        self.down_after_cut = False
        self.refusing = False  # new connections are closed at once
        self.silent = False  # bytes are taken, and go nowhere
        self.requests = 0
        self._links = []
        self._server_port = server_port
        self._sockets, self._late = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusing:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._server_port))
                link = _Link(client, server)
                self._sockets += [client, server]
                self._links.append(link)
                threading.Thread(target=self._requests, args=(link,), daemon=True).start()
                threading.Thread(target=self._answers, args=(link,), daemon=True).start()

    def _requests(self, link):
        with suppress(OSError):
            while data := link.client.recv(1 << 20):
                self.requests += 1
                if self.silent or link.is_black_hole:
                    continue
                if not (self.cuts and data.endswith(b"COMMIT\0")):
                    link.server.sendall(data)
                    continue
                cut, link.is_cut = self.cuts.pop(0), True
                if cut.startswith("silent"):
                    link.is_black_hole = True
                    if cut == "silent after":
                        link.finish(data)
                    continue
                if cut == "after":
                    link.finish(data)
                self.refusing = self.down_after_cut
                if cut == "late":
                    self._late.append((link, data))
                    _hang_up(link.client)
                    return
                break
        _hang_up(link.client, link.server)

    def _answers(self, link):
        with suppress(OSError):
            while data := link.server.recv(1 << 20):
                if not link.is_cut:
                    link.client.sendall(data)
                elif data[-6:-1] == b"Z\0\0\0\5":  # "ready for the next query"
                    link.answered.set()
        _hang_up(link.client, link.server)

    def deliver_late(self):
        link, data = self._late.pop(0)
        link.finish(data)
        _hang_up(link.server)

    def swallow(self):
        """The connections that are open now lead nowhere, and new ones work."""
        for link in self._links:
            link.is_black_hole = True

    def hang_up(self):
        _hang_up(*self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._sockets)
        for one in (self._listener, *self._sockets):
            one.close()


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_cut = self.is_black_hole = False
        self.answered = threading.Event()
        for one in (client, server):
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def finish(self, data):
        self.server.sendall(data)
        assert self.answered.wait(20)


def _hang_up(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
