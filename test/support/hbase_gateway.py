"""A stand-in for HBase's REST gateway: multiget and schema, with the real one's habits.

It follows MultiRowResource.java and RowSpec.java.  Without base64, it is a gateway from
before HBASE-28174.
"""

import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, unquote_plus, urlsplit

from harness.process import HOST

LOGIN = "Basic " + base64.b64encode(b"etl:secret").decode()


def encoded(value):
    return base64.b64encode(value).decode()


def key_range(spec, as_base64):
    """The first key that a row specification selects, and the limit if it is a scan."""
    parts = spec.lstrip("/").split("/")[0].split(",", 1)
    if as_base64:
        if not re.fullmatch(r"[\w-]+=*", parts[0], re.ASCII):
            raise ValueError("Illegal base64 character")
        return base64.urlsafe_b64decode(parts[0] + "=="), None
    start, *end = [unquote_plus(part).encode() for part in parts]
    if start[-1] == ord("*"):
        return start[:-1], start[:-1] + b"\xff"
    return start, end[0] if end else None


def multiget(table, specs, as_base64):
    for spec in specs:
        start, limit = key_range(spec, as_base64)
        keys = [start] if limit is None else [k for k in table if start <= k < limit]
        cells = [
            {"column": encoded(column), "timestamp": 1, "$": encoded(value)}
            for key in keys
            for column, value in table.get(key, {}).items()
        ]
        if cells:
            yield {"key": encoded(start), "Cell": cells}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body, promised=None):
        self.send_response(status)
        self.send_header("Content-Length", promised or len(body.encode()))
        self.end_headers()
        self.wfile.write(body.encode())

    def answer(self):
        gateway, url = self.server, urlsplit(self.path)
        _, name, action = map(unquote, url.path.split("/"))
        query = parse_qs(url.query, keep_blank_values=True)
        if len(self.requestline) + len(str(self.headers)) > gateway.max_request:
            return 414, "URI Too Long"
        if self.headers["Authorization"] != LOGIN:
            return 401, "Authentication required"
        if name not in gateway.tables:
            return 404, "No rows found.\r\n" if action == "multiget" else "Not found\r\n"
        if action == "schema":
            return 200, json.dumps({"name": name, "ColumnSchema": []})
        as_base64 = gateway.base64 and query.get("e") == ["b64"]
        try:
            rows = list(multiget(gateway.tables[name], query["row"], as_base64))
        except (KeyError, IndexError, ValueError) as error:
            return 500, repr(error)
        return (200, json.dumps({"Row": rows})) if rows else (404, "No rows found.\r\n")

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.fault:
            self.close_connection = True
            self.server.fault(self)
        else:
            self.reply(*self.answer())


class Gateway(ThreadingHTTPServer):
    """Tables map row keys to cells.  A fault, if set, answers in the gateway's place."""

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.address = f"{HOST}:{self.server_port}"
        self.tables = {}
        self.requests = []
        self.base64 = True
        self.max_request = 65536
        self.fault = None


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
