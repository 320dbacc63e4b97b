"""Fetches a portal a few rows at a time, as JDBC does and libpq cannot."""

import socket
import struct


def _string(text):
    return text.encode() + b"\0"


def _counted(data, extra=0):
    return struct.pack("!i", len(data) + extra) + data


class Portal:
    """A connection with one named portal, to a server that asks for no password."""

    def __init__(self, info):
        self.socket = socket.create_connection((info.host, info.port), timeout=60)
        self.stream = self.socket.makefile("rb")
        words = ["user", info.user, "database", info.dbname, ""]
        version = struct.pack("!hh", 3, 0)
        self._exchange((b"", version + b"".join(map(_string, words))))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.socket.sendall(b"X" + _counted(b"", 4))
        self.stream.close()
        self.socket.close()

    def run(self, sql):
        self._exchange((b"Q", _string(sql)))

    def open(self, sql, values):
        bound = struct.pack("!hh", 0, len(values))
        bound += b"".join(_counted(value.encode()) for value in values) + bytes(2)
        self._exchange(
            (b"C", b"P" + _string("p")),
            (b"P", _string("") + _string(sql) + bytes(2)),
            (b"B", _string("p") + _string("") + bound),
            (b"S", b""),
        )

    def fetch(self, count):
        """So many rows, or with 0 the rest; each as a tuple of its raw message."""
        execute = b"E", _string("p") + struct.pack("!i", count)
        return self._exchange(execute, (b"S", b""))

    def _exchange(self, *messages):
        self.socket.sendall(b"".join(kind + _counted(body, 4) for kind, body in messages))
        rows = []
        while True:
            kind, length = struct.unpack("!ci", self.stream.read(5))
            body = self.stream.read(length - 4)
            assert kind != b"E", body
            if kind == b"Z":
                return rows
            if kind == b"D":
                rows.append((body,))
