"""Child processes, scratch folders and ports for throwaway servers."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"


class CommandFailed(Exception):
    """A program failed; the message holds what it printed."""


def environment() -> dict[str, str]:
    """Ours, without what would steer a child to the user's cluster or to our make."""
    foreign = ("PG", "MAKE", "MFLAGS", "MYSQL", "MARIADB")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
    # PostgreSQL's programs leave memory for exit to free.
    return {"ASAN_OPTIONS": "detect_leaks=0"} | kept


def run(*command: object, **options: Any) -> str:
    """Run a program to its end and return its output; pass its warnings on."""
    options.setdefault("env", environment())
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise CommandFailed(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    sys.stderr.write(done.stderr)
    return str(done.stdout)


def server_account() -> dict[str, Any]:
    """Popen's options for a server's programs, which refuse to run as root."""
    if os.geteuid() != 0:
        return {"cwd": "/"}
    nobody = pwd.getpwnam("nobody")
    return dict(cwd="/", user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])


def give_to_server(path: Path) -> None:
    """Let the account that runs servers own a file or folder."""
    account = server_account()
    os.chown(path, account.get("user", -1), account.get("group", -1))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that servers can read and write."""
    with tempfile.TemporaryDirectory(prefix="lookupjoin-") as name:
        give_to_server(Path(name))
        yield Path(name)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def prepare_process() -> None:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C; write files that servers can read."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.umask(0o022)
    # psycopg2 would take these as its defaults.
    for name in [n for n in os.environ if n.startswith("PG") and n != "PG_CONFIG"]:
        del os.environ[name]


def run_program(main: Callable[[], int]) -> None:
    """Run a command-line tool, with no traceback for Ctrl-C or a child's failure."""
    prepare_process()
    try:
        sys.exit(main())
    except CommandFailed as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
