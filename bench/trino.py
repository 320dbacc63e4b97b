"""Trino as a contender: a throwaway server over the benchmark's PostgreSQL servers."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator
from urllib.request import ProxyHandler, Request, build_opener

from bench.lab import Lab, Unavailable
from bench.meters import Run, timed
from harness.process import HOST, CommandFailed, environment, free_port, scratch_folder
from harness.server import Settings

START_SECONDS = 120
WARM_UP_RUNS = 3

# A join waits for the keys of its smaller side, and sends up to 100,000 as a list.
MOST_KEYS = 100000
SERVER: Settings = {
    "coordinator": "true",
    "node-scheduler.include-coordinator": "true",
    "enable-large-dynamic-filters": "true",
    "dynamic-filtering.large.max-distinct-values-per-driver": MOST_KEYS,
    "dynamic-filtering.large.max-size-per-driver": "10MB",
    "dynamic-filtering.large.max-size-per-operator": "10MB",
    "dynamic-filtering.large.max-size-per-filter": "10MB",
}
CATALOG: Settings = {
    "connector.name": "postgresql",
    "connection-user": "postgres",
    "domain-compaction-threshold": MOST_KEYS,
    "dynamic-filtering.wait-timeout": "1m",
    "metadata.cache-ttl": "1h",
}


def write_properties(file: Path, settings: Settings) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))


def configure(folder: Path, home: Path, port: int, catalogs: dict[str, int]) -> None:
    (folder / "plugins").mkdir()
    (folder / "plugins" / "postgresql").symlink_to(home / "plugin" / "postgresql")
    places: Settings = {
        "node.environment": "bench",
        "node.bind-ip": HOST,
        "node.internal-address": HOST,
        "http-server.http.port": port,
        "discovery.uri": f"http://{HOST}:{port}",
        "plugin.dir": folder / "plugins",
        "catalog.config-dir": folder / "catalog",
    }
    write_properties(folder / "config.properties", SERVER | places)
    for name, served_on in catalogs.items():
        url = f"jdbc:postgresql://{HOST}:{served_on}/postgres"
        file = folder / "catalog" / f"{name}.properties"
        write_properties(file, CATALOG | {"connection-url": url})


def ask(port: int, sql: str) -> list[list[object]]:
    """The answer comes in parts, each of which has the address of the next."""
    rows = []
    address, body = f"http://{HOST}:{port}/v1/statement", sql.encode()
    while address:
        request = Request(address, body or None, {"X-Trino-User": "bench"})
        with build_opener(ProxyHandler({})).open(request) as response:
            part = json.load(response)
        if "error" in part:
            raise CommandFailed(f"Trino: {part['error']['message']}")
        rows += part.get("data", [])
        address, body = part.get("nextUri"), b""
    return rows


def wait_until_served(process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, CommandFailed):
            ask(port, "SELECT count(*) FROM here.streams.sparse")
            return
        time.sleep(0.5)
    raise CommandFailed(f"Trino did not start:\n{log.read_text()[-5000:]}")


@contextmanager
def trino(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Seconds that a warm Trino takes.  Its catalogs are "here", "near" and "far"."""
    if not (script := shutil.which("trino-server")):
        raise Unavailable("trino-server is not on the PATH")
    prefix, port = Path(script).parents[1], free_port()
    home = prefix / "opt" / "trino-server"
    with scratch_folder() as folder, open(folder / "log", "w") as log:
        configure(folder, home, port, {"here": lab.local.port} | lab.remote_ports)
        process = subprocess.Popen(
            [f"{prefix}/bin/java", "-Xmx4g", "-Dconfig=config.properties"]
            + ["-Djdk.attach.allowAttachSelf=true", "-cp", f"{home}/lib/*"]
            + ["io.trino.server.TrinoServer"],
            cwd=folder,
            stdout=log,
            stderr=log,
            env=environment(),
        )
        try:
            wait_until_served(process, port, folder / "log")
            for _ in range(WARM_UP_RUNS):
                ask(port, sql)
            yield lambda: timed(lambda: ask(port, sql))
        finally:
            process.kill()
            process.wait()
