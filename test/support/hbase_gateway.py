"""A stand-in for HBase's REST gateway, for what a real one cannot be made to do."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.process import HOST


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

    def reply_no_rows(self):
        """As HBase 2.6.1 does, for a table that is empty."""
        probe = "/multiget/" in self.path
        self.reply(404, "NoSuchColumnFamilyException" if probe else "No rows found.")

    def do_GET(self):
        self.server.requests.append(self)
        self.close_connection = True
        self.server.answer(self)


class StandIn(ThreadingHTTPServer):
    """Its answer is a function of a Handler."""

    request_queue_size = 64

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.address = f"{HOST}:{self.server_port}"
        self.requests = []
        self.answer = Handler.reply_no_rows


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
