"""The manual's examples of batched queries: a web service, and a fuzzy match."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hbase_gateway import serving
from pages import EXAMPLES, check_examples

from harness.process import HOST

RATES = {"EUR": 1.0, "USD": 0.92}
SERVICE, FUZZY = EXAMPLES["other-sources.md"]


class Rates(BaseHTTPRequestHandler):
    def do_POST(self):
        codes = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(codes)
        rates = [{"code": code, "rate": RATES[code]} for code in codes if code in RATES]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(rates).encode())


def test_web_service(new_server):
    server = new_server()
    with server.connect() as db:
        if not db.run("SELECT FROM pg_available_extensions WHERE name = 'plpython3u'"):
            pytest.skip("this PostgreSQL has no PL/Python")
    with serving(HTTPServer((HOST, 0), Rates)) as service:
        service.requests = []
        sql, shown = SERVICE
        address = f"{HOST}:{service.server_port}"
        check_examples(server, [(sql.replace("localhost:8000", address), shown)])
        assert service.requests == [["USD", "EUR", "XXX"]]


def test_fuzzy_names(new_server):
    check_examples(new_server(), [FUZZY])
