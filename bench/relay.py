"""A loopback TCP relay that makes a server seem far away.

The whole delay falls on what the client sends.  Each piece leaves a fixed time after it
arrived, so a long message is delayed once, as on a real network.  Replies, which carry
nearly all the bytes, pass at once.
"""

import queue
import socket
import threading
import time
from contextlib import suppress
from typing import Callable, Iterator

from harness.process import HOST


def in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def pieces(source: socket.socket) -> Iterator[bytes]:
    with suppress(ConnectionError):
        while piece := source.recv(1 << 16):
            yield piece


def forward(stream: Iterator[bytes], target: socket.socket) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        for piece in stream:
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)


class Relay:
    """Serves until the process ends.  The delay, in seconds, may change meanwhile."""

    def __init__(self, server_port: int, delay: float) -> None:
        self.server_port = server_port
        self.delay = delay
        self.listener = socket.create_server((HOST, 0))
        self.port = int(self.listener.getsockname()[1])
        in_background(self.accept)

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection((HOST, self.server_port))
            in_background(forward, self.delayed(client), server)
            in_background(forward, pieces(server), client)

    def delayed(self, client: socket.socket) -> Iterator[bytes]:
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def receive() -> None:
            for piece in pieces(client):
                in_flight.put((time.perf_counter() + self.delay, piece))
            in_flight.put((0, b""))

        in_background(receive)
        for due, piece in iter(in_flight.get, (0, b"")):
            time.sleep(max(0, due - time.perf_counter()))
            yield piece
