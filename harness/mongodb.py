"""Throwaway MongoDB servers on free loopback ports: one alone, or a replica set."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Iterator

import pymongo

from harness.process import HOST, environment, fetched, free_port, scratch_folder
from harness.server import START_SECONDS
from harness.session import Session

DATABASE = "shop"
USER = "etl"
PASSWORD = "secret"
SET_NAME = "rs"


class MongoDB:
    def __init__(self, folder: Path, settings: tuple[str, ...]) -> None:
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.uri = f"mongodb://{self.address}/{DATABASE}"
        self.command = [
            fetched("MongoDB", "get-mongodb"),
            f"--dbpath={folder}",
            "--auth",
            *settings,
        ]
        self.command += [f"--logpath={folder}/log", "--nounixsocket"]
        self.command += [f"--bind_ip={HOST}", f"--port={self.port}"]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.command,
            stdout=subprocess.DEVNULL,
            env=environment(),
            start_new_session=True,
        )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def connect(self, **options: object) -> Any:
        options.setdefault("directConnection", True)
        timeout = 1000 * START_SECONDS
        return pymongo.MongoClient(self.uri, serverSelectionTimeoutMS=timeout, **options)

    def log_in(self, **options: object) -> Any:
        """A client that may do anything."""
        return self.connect(
            username="root", password=PASSWORD, authSource="admin", **options
        )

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


@contextmanager
def mongodb(*settings: str, with_users: bool = True) -> Iterator[MongoDB]:
    """A new running server, removed afterwards.  Settings are mongod's options."""
    with scratch_folder() as folder:
        server = MongoDB(folder, settings)
        try:
            if with_users:
                server.add_users()
            yield server
        finally:
            server.kill()


def initiate(members: list[MongoDB]) -> None:
    """The member that initiates the set is the first to stand for election."""
    for member in members:
        with member.connect() as client:
            client.admin.command("ping")
    config = {
        "_id": SET_NAME,
        "members": [{"_id": n, "host": m.address} for n, m in enumerate(members)],
        "settings": {"electionTimeoutMillis": 2000, "heartbeatIntervalMillis": 200},
    }
    with members[0].connect() as client:
        client.admin.command("replSetInitiate", config)
    with members[0].connect(directConnection=False) as client:
        client.admin.command("ping")
        _, port = client.primary
    next(member for member in members if member.port == port).add_users()


@contextmanager
def replica_set(*settings: str) -> Iterator[list[MongoDB]]:
    """The three members of a new set, which has a primary."""
    with ExitStack() as stack:
        key = stack.enter_context(scratch_folder()) / "key"
        key.touch(0o600)
        key.write_text(secrets.token_hex())
        settings += (f"--replSet={SET_NAME}", f"--keyFile={key}", "--oplogSize=64")
        members = [
            stack.enter_context(mongodb(*settings, with_users=False)) for _ in range(3)
        ]
        initiate(members)
        yield members
