"""A throwaway PostgreSQL server on a free loopback port."""

import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Optional

import psycopg2

from harness.installation import Installation
from harness.process import HOST, CommandFailed, environment, free_port, run
from harness.process import scratch_folder, server_account
from harness.session import Session

Settings = dict[str, Any]

PRELOAD: Settings = {"shared_preload_libraries": "lookupjoin"}
DEFAULTS: Settings = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "max_prepared_transactions": 2,
}
START_SECONDS = 120
STOP_SECONDS = 20

# Crashes, assertions, sanitizers' reports, and what the server finds left behind.
FAULT = re.compile(
    r"^.*(TRAP:|PANIC:|terminated by (signal|exception)|Sanitizer|runtime error:"
    r"|WARNING: .*(leak|not closed|still active|problem in alloc|past chunk end)).*$",
    re.MULTILINE,
)


class Server:
    """Its data lies in folder/data and its log in folder/log."""

    def __init__(self, installation: Installation, folder: Path, settings: Settings):
        self.installation = installation
        self.folder = folder
        self.data = folder / "data"
        self.log = folder / "log"
        self.port = free_port()
        self.settings = DEFAULTS | settings
        self.process: Optional[subprocess.Popen[Any]] = None
        self.log_offset = 0

    def __enter__(self) -> "Server":
        try:
            self.start()
        except BaseException:
            self.stop(immediate=True)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def initialize(self, primary: Optional["Server"] = None) -> None:
        """Make an empty cluster, or a hot standby of another server."""
        if primary:
            command = ["pg_basebackup", "-R", "-cfast", "-d", primary.conninfo()]
        else:
            command = ["initdb", "-Upostgres", "-Atrust", "--locale=C.UTF-8"]
        program = self.installation.program(command[0])
        run(program, *command[1:], "--no-sync", "-D", self.data, **server_account())

    def start(self) -> None:
        command = [str(self.installation.program("postgres")), f"-D{self.data}"]
        settings = self.settings | {"port": self.port}
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                [*command, *(f"--{name}={value}" for name, value in settings.items())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment() | self.client_variables(),  # wrappers' defaults
                start_new_session=True,
                **server_account(),
            )
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running() and time.monotonic() < deadline:
            try:
                with self.connect():
                    return
            except psycopg2.OperationalError:
                time.sleep(0.05)
        raise CommandFailed(f"the server did not start:\n{self.read_log()}")

    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def stop(self, immediate: bool = False) -> None:
        """After an immediate stop, the next start runs crash recovery."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
            try:
                self.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                raise CommandFailed(
                    f"the server did not stop:\n{self.read_log()[-4000:]}"
                )
            finally:
                self.process.send_signal(signal.SIGQUIT)
                self.process.wait()

    def conninfo(self, dbname: str = "postgres", user: str = "postgres") -> str:
        return f"host={HOST} port={self.port} dbname={dbname} user={user}"

    def connect(self, dbname: str = "postgres", user: str = "postgres") -> Session:
        return Session(self.conninfo(dbname, user))

    def client_variables(self) -> dict[str, str]:
        return dict(PGHOST=HOST, PGPORT=str(self.port), PGUSER="postgres")

    def client_environment(self, dbname: str = "postgres") -> dict[str, str]:
        return environment() | self.client_variables() | {"PGDATABASE": dbname}

    def client(self, name: str, *arguments: object, dbname: str = "postgres") -> str:
        """Run psql, pg_dump, pgbench or the like against this server."""
        program = self.installation.program(name)
        return run(program, *arguments, env=self.client_environment(dbname))

    def psql(self, *arguments: object, dbname: str = "postgres") -> str:
        """Run psql, which stops at the first error."""
        return self.client("psql", "-Xq", "-vON_ERROR_STOP=1", *arguments, dbname=dbname)

    def read_log(self) -> str:
        """What the server has logged since the last call."""
        with open(self.log, "rb") as log:
            log.seek(self.log_offset)
            text = log.read()
        self.log_offset += len(text)
        return text.decode(errors="replace")

    def check_log(self) -> None:
        """Raise if the unread part of the log shows a crash, an assertion or a leak."""
        text = self.read_log()
        if fault := FAULT.search(text):
            excerpt = text[max(0, fault.start() - 1000) : fault.end() + 6000]
            raise CommandFailed(f"the server logged: {fault.group()}\n\n{excerpt}")


@contextmanager
def throwaway(
    installation: Installation, settings: Settings, primary: Optional[Server] = None
) -> Iterator[Server]:
    """A new running server, removed afterwards."""
    with scratch_folder() as folder:
        server = Server(installation, folder, settings)
        server.initialize(primary)
        with server:
            yield server
