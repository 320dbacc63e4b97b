"""Child processes, scratch folders and ports for throwaway servers."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import SkipTest

import psycopg2

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
CONNECTIONS: "weakref.WeakSet[Any]" = weakref.WeakSet()


class CommandFailed(Exception):
    """A program failed; the message holds what it printed."""


class NoServer(CommandFailed, SkipTest):
    """A store's server cannot be had.  pytest skips the tests that need it."""


def environment() -> dict[str, str]:
    """Ours, without what would steer a child to the user's cluster or to our make."""
    foreign = ("PG", "MAKE", "MFLAGS", "MYSQL", "MARIADB")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
    # PostgreSQL's programs leave memory for exit to free.
    return {"ASAN_OPTIONS": "detect_leaks=0"} | kept


def run(*command: object, input: str = "", **options: Any) -> str:
    """Run a program to its end and return its output; pass its warnings on."""
    options.setdefault("env", environment())
    words = [str(word) for word in command]
    options.update(dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE))
    with subprocess.Popen(words, text=True, **options) as child:
        try:
            output, errors = child.communicate(input)
        except KeyboardInterrupt:
            child.terminate()  # not kill: it may have servers of its own to stop
            child.communicate()
            raise
    if child.returncode != 0:
        raise CommandFailed(f"{' '.join(words)} failed:\n{output}{errors}")
    sys.stderr.write(errors)
    return str(output)


def fetched(store: str, tool: str, *arguments: str) -> str:
    """The path that one of the tools prints when it has fetched a store's server."""
    try:
        return run(ROOT / "tools" / tool, *arguments).strip()
    except CommandFailed as failure:
        reason = str(failure).strip().splitlines()[-1]
        raise NoServer(f"no {store} server: {reason}") from failure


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


def interrupt(*_: object) -> None:
    """Unwind once; a second signal must not cut the clean-up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def cancel_queries_on_signal(wakeup: int) -> None:
    """Python runs no handler while libpq waits, so a thread must end the wait."""
    while os.read(wakeup, 1)[0] not in STOP_SIGNALS:
        pass
    for connection in list(CONNECTIONS):
        with suppress(psycopg2.Error):
            connection.cancel()


def prepare_process() -> None:
    """Make Ctrl-C, SIGTERM and SIGHUP unwind promptly, and shut out the user's set-up."""
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    threading.Thread(target=cancel_queries_on_signal, args=[reader], daemon=True).start()
    os.umask(0o022)  # servers read what we write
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
