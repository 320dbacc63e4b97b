"""A throwaway standalone HBase, and its REST gateways, on free loopback ports."""

import base64
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator
from urllib.request import ProxyHandler, Request, build_opener

from harness.process import HOST, CommandFailed, environment, fetched, free_port
from harness.process import run_program, scratch_folder
from harness.session import Session

CURRENT = "2.6.1"
START_SECONDS = 300
MAX_ROW_BYTES = 100000  # the server fails to read a larger row

# What HBase's own start script opens to it, from Java 11.
PACKAGES = "java.io java.lang java.lang.reflect java.nio java.util jdk.internal.misc"
JAVA = ["java", "-Xmx2g", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"]
JAVA += [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in PACKAGES.split()]
JAVA += ["--add-opens=java.base/sun.nio.ch=ALL-UNNAMED"]
LOGGING = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""

Settings = dict[str, object]
Rows = dict[bytes, dict[bytes, bytes]]


def encoded(value: bytes) -> str:
    return base64.b64encode(value).decode()


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address = f"{HOST}:{settings['hbase.rest.port']}"

    def send(self, method: str, path: str, body: object = None) -> None:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = Request(f"http://{self.address}/{path}", data, headers, method=method)
        build_opener(ProxyHandler({})).open(request, timeout=START_SECONDS).close()

    def create(self, table: str, *families: str) -> None:
        schema = {"name": table, "ColumnSchema": [{"name": name} for name in families]}
        self.send("POST", f"{table}/schema", schema)

    def put(self, table: str, rows: Rows) -> None:
        def cells(row: dict[bytes, bytes]) -> list[dict[str, str]]:
            return [{"column": encoded(c), "$": encoded(v)} for c, v in row.items()]

        body = [{"key": encoded(key), "Cell": cells(row)} for key, row in rows.items()]
        self.send("PUT", f"{table}/rows", {"Row": body})

    def declare(self, session: Session, name: str) -> None:
        """Make this a foreign server in the session's database."""
        session.run(
            f"""CREATE EXTENSION IF NOT EXISTS lookupjoin_hbase CASCADE;
            CREATE SERVER {name} FOREIGN DATA WRAPPER lookupjoin_hbase
                OPTIONS (url 'http://{self.address}/');
            CREATE USER MAPPING FOR PUBLIC SERVER {name}"""
        )


@contextmanager
def program(version: str, name: str, settings: Settings) -> Iterator[Path]:
    """Runs one of HBase's main classes, and yields its log."""
    jars = fetched("HBase", "get-hbase", version)
    with scratch_folder() as folder, open(folder / "log", "w") as log:
        properties = "".join(
            f"<property><name>{key}</name><value>{value}</value></property>"
            for key, value in ({"hbase.tmp.dir": folder} | settings).items()
        )
        (folder / "hbase-site.xml").write_text(
            f"<configuration>{properties}</configuration>"
        )
        (folder / "log4j.properties").write_text(LOGGING)
        process = subprocess.Popen(
            [*JAVA, f"-Djava.io.tmpdir={folder}", "-cp", f"{folder}:{jars}/*"]
            + [f"org.apache.hadoop.hbase.{name}", "start"],
            stdout=log,
            stderr=log,
            env=environment(),
            start_new_session=True,
        )
        try:
            yield folder / "log"
        finally:
            process.kill()
            process.wait()


def wait_until_served(gateway: Gateway, path: str, log: Path) -> None:
    """A refusal to serve strangers counts."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        try:
            return gateway.send("GET", path)
        except OSError as error:
            if getattr(error, "code", None) == 401:
                return None
            time.sleep(0.2)
    raise CommandFailed(f"HBase did not start:\n{log.read_text()[-5000:]}")


@contextmanager
def gateway(version: str, settings: Settings) -> Iterator[Gateway]:
    """A new gateway to the cluster that has these settings."""
    started = Gateway(settings | {"hbase.rest.port": free_port()})
    with program(version, "rest.RESTServer", started.settings) as log:
        wait_until_served(started, "version", log)
        yield started


@contextmanager
def hbase(version: str = CURRENT) -> Iterator[Gateway]:
    """The gateway of a new running server, removed afterwards."""
    settings: Settings = {
        "hbase.zookeeper.quorum": HOST,
        "hbase.zookeeper.property.clientPort": free_port(),
        "hbase.unsafe.stream.capability.enforce": "false",
        "hbase.wal.provider": "filesystem",
        "hbase.table.max.rowsize": MAX_ROW_BYTES,
        "hbase.master.wait.on.regionservers.maxtostart": 1,
        "hbase.master.hostname": HOST,
        "hbase.unsafe.regionserver.hostname": HOST,
        "hbase.rest.host": HOST,
        "hbase.rest.info.port": -1,
    }
    for role in ("hbase.master", "hbase.regionserver"):
        settings |= {f"{role}.ipc.address": HOST, f"{role}.port": 0}
        settings |= {f"{role}.info.port": -1}
    with program(version, "master.HMaster", settings) as log:
        with gateway(version, settings) as started:
            wait_until_served(started, "namespaces", log)
            yield started


def main() -> int:
    with hbase(sys.argv[1]) as started:
        print(f"The gateway is at http://{started.address}", flush=True)
        while True:
            time.sleep(START_SECONDS)


if __name__ == "__main__":
    run_program(main)
