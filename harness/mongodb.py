"""A throwaway MongoDB server on a free loopback port."""

import subprocess
from contextlib import contextmanager
from typing import Any, Iterator

import pymongo

from harness.process import HOST, ROOT, CommandFailed, NoServer, environment, free_port
from harness.process import run, scratch_folder
from harness.server import START_SECONDS
from harness.session import Session

DATABASE = "shop"
USER = "etl"
PASSWORD = "secret"


class MongoDB:
    def __init__(self, port: int, process: "subprocess.Popen[bytes]") -> None:
        self.port = port
        self.process = process
        self.uri = f"mongodb://{HOST}:{port}/{DATABASE}"

    def connect(self, **options: object) -> Any:
        timeout = 1000 * START_SECONDS
        return pymongo.MongoClient(self.uri, serverSelectionTimeoutMS=timeout, **options)

    def log_in(self) -> Any:
        """A client that may do anything."""
        return self.connect(username="root", password=PASSWORD, authSource="admin")

    def add_users(self) -> None:
        with self.connect() as first:
            first.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
        with self.log_in() as root:
            root[DATABASE].command("createUser", USER, pwd=PASSWORD, roles=["read"])

    def declare(self, session: Session, name: str) -> None:
        """Make this a foreign server in the session's database."""
        session.run(
            f"""CREATE EXTENSION IF NOT EXISTS lookupjoin_mongodb CASCADE;
            CREATE SERVER {name} FOREIGN DATA WRAPPER lookupjoin_mongodb
                OPTIONS (uri '{self.uri}');
            CREATE USER MAPPING FOR PUBLIC SERVER {name}
                OPTIONS (user '{USER}', password '{PASSWORD}')"""
        )


def fetched_program() -> str:
    try:
        return run(ROOT / "tools" / "get-mongodb").strip()
    except CommandFailed as failure:
        reason = str(failure).strip().splitlines()[-1]
        raise NoServer(f"no MongoDB server: {reason}") from failure


@contextmanager
def mongodb(*settings: str) -> Iterator[MongoDB]:
    """A new running server, removed afterwards.  Settings are mongod's options."""
    program, port = fetched_program(), free_port()
    with scratch_folder() as folder:
        process = subprocess.Popen(
            [program, f"--dbpath={folder}", f"--logpath={folder}/log", "--auth"]
            + [f"--bind_ip={HOST}", f"--port={port}", "--nounixsocket", *settings],
            stdout=subprocess.DEVNULL,
            env=environment(),
            start_new_session=True,
        )
        try:
            server = MongoDB(port, process)
            server.add_users()
            yield server
        finally:
            process.kill()
            process.wait()
