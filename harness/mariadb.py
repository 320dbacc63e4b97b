"""A throwaway MariaDB server on a free loopback port, for mysql_fdw."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from harness.process import HOST, CommandFailed, NoServer, environment, free_port, run
from harness.process import scratch_folder, server_account
from harness.server import START_SECONDS
from harness.session import Session

DATABASE = "test"
PROGRAM = Path("/usr/sbin/mariadbd")


class MariaDB:
    def __init__(self) -> None:
        self.port = free_port()

    def run(self, sql: str) -> str:
        """Run statements in the database "test"; returns tab-separated rows."""
        target = (f"--host={HOST}", f"--port={self.port}", "--user=root", DATABASE)
        options = ("--no-defaults", "--default-character-set=utf8mb4", "-N")
        return run("mariadb", *options, *target, input=sql)

    def declare(self, session: Session, name: str) -> None:
        """Make this a foreign server in the session's database."""
        session.run(
            f"""CREATE EXTENSION IF NOT EXISTS mysql_fdw;
            CREATE SERVER {name} FOREIGN DATA WRAPPER mysql_fdw
                OPTIONS (host '{HOST}', port '{self.port}');
            CREATE USER MAPPING FOR PUBLIC SERVER {name} OPTIONS (username 'root')"""
        )

    def wait_until_ready(self, process: "subprocess.Popen[str]", log: Path) -> None:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            try:
                self.run("SELECT 1")
                return
            except CommandFailed:
                time.sleep(0.1)
        raise CommandFailed(f"MariaDB did not start:\n{log.read_text()}")


@contextmanager
def mariadb(*settings: str) -> Iterator[MariaDB]:
    """A new running server, removed afterwards.  Settings are mariadbd's options."""
    if not PROGRAM.exists():
        raise NoServer(f"no MariaDB server: {PROGRAM} is not installed")
    with scratch_folder() as folder:
        server, log = MariaDB(), folder / "log"
        common = ["--no-defaults", f"--datadir={folder}/data", f"--log-error={log}"]
        common.append(f"--tmpdir={folder}")  # a server that starts clears its own out
        login = "--auth-root-authentication-method=normal"
        run("mariadb-install-db", *common, login, **server_account())
        process = subprocess.Popen(
            [str(PROGRAM), *common, *settings, "--character-set-server=utf8mb4"]
            + [f"--bind-address={HOST}", f"--port={server.port}"]
            + [f"--socket={folder}/socket"],
            stderr=subprocess.DEVNULL,
            env=environment(),
            start_new_session=True,
            **server_account(),
        )
        try:
            server.wait_until_ready(process, log)
            yield server
        finally:
            process.kill()
            process.wait()
