"""Ways to measure one run of a statement.  Each gives a figure, and the answer."""

import csv
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Callable, ContextManager, Iterable, Iterator, Optional

from psycopg2.errors import QueryCanceled

from bench.lab import Lab, Unavailable
from harness.process import run, scratch_folder
from harness.server import Settings
from harness.session import Session, remote_traffic

Answer = Optional[list[list[str]]]
Reading = tuple[float, Answer]
Run = Callable[[], Reading]
Meter = Callable[[Lab, str, Settings], ContextManager[Run]]


def as_answer(rows: Iterable[Iterable[object]]) -> Answer:
    return sorted([str(value) for value in row] for row in rows)


def conninfo(lab: Lab, settings: Settings) -> str:
    options = " ".join(f"-c{name}={value}" for name, value in settings.items())
    return f"{lab.local.conninfo()} options='{options}'"


def timed(work: Callable[[], Iterable[Iterable[object]]]) -> Reading:
    start = time.perf_counter()
    rows = work()
    return time.perf_counter() - start, as_answer(rows)


@contextmanager
def elapsed(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Seconds from sending the statement to holding its rows."""
    with Session(conninfo(lab, settings)) as session:
        session.plan(sql, analyze=False)  # fills the catalog caches
        yield lambda: timed(lambda: session.run(sql))


@contextmanager
def first(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Like elapsed, for the first statement of a new connection."""

    def measure() -> Reading:
        with Session(conninfo(lab, settings)) as session:
            return timed(lambda: session.run(sql))

    yield measure


@contextmanager
def patience(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Like elapsed, but without the answer, and for ten seconds at most."""

    def attempt() -> list[list[str]]:
        with suppress(QueryCanceled):
            session.run(sql)
        return []

    with Session(conninfo(lab, settings | {"statement_timeout": "10s"})) as session:
        yield lambda: timed(attempt)


@contextmanager
def finding(lab: Lab, main: str, settings: Settings) -> Iterator[Run]:
    """Seconds that the remote server takes to send the customers of a main table."""
    with Session(conninfo(lab, settings)) as session:
        keys = session.value(f"SELECT array_agg(DISTINCT customer_id)::text FROM {main}")
    find = f"SELECT id, name FROM customers.customer WHERE id = ANY ('{keys}')"
    with lab.remote.connect() as session, session.connection.cursor() as cursor:
        yield lambda: timed(lambda: cursor.execute(find) or [])


def writing(table: str, outcome: str, remote: bool = False) -> Meter:
    """Like elapsed, for a write to a table.  A query of its outcome joins the answer,
    and then the write is undone."""

    @contextmanager
    def meter(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
        def measure() -> Reading:
            session.run("BEGIN")
            seconds, answer = timed(lambda: session.run(sql))
            rows = as_answer(session.run(outcome))
            session.run("ROLLBACK")
            owner.run(f"VACUUM {table}")
            return seconds, [*(answer or []), *(rows or [])]

        with Session(conninfo(lab, settings)) as session:
            with (lab.remote if remote else lab.local).connect() as owner:
                yield measure

    return meter


@contextmanager
def planning(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Seconds that the planner takes."""
    with Session(conninfo(lab, settings)) as session:
        explain = f"EXPLAIN (SUMMARY, FORMAT JSON) {sql}"
        yield lambda: (session.value(explain)[0]["Planning Time"] / 1000, None)


@contextmanager
def rows_fetched(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Rows read from foreign tables."""
    with Session(conninfo(lab, settings)) as session:
        yield lambda: (remote_traffic(session.plan(sql))[1], as_answer(session.run(sql)))


def private_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) / 1024


@contextmanager
def memory_growth(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Megabytes by which a new backend's private memory grows, at its peak."""

    def sample(pid: int, samples: list[float], done: threading.Event) -> None:
        while not done.wait(0.002):
            samples.append(private_megabytes(pid))

    def measure() -> Reading:
        with Session(conninfo(lab, settings)) as session:
            samples, done = [private_megabytes(session.pid)], threading.Event()
            sampler = threading.Thread(target=sample, args=(session.pid, samples, done))
            sampler.start()
            try:
                rows = session.run(sql)
            finally:
                done.set()
                sampler.join()
        return max(samples) - samples[0], as_answer(rows)

    yield measure


def transactions(count: int) -> Meter:
    """Seconds for a transaction of a script for pgbench, which is given as its text."""

    @contextmanager
    def meter(lab: Lab, script: str, settings: Settings) -> Iterator[Run]:
        pgbench = lab.local.installation.program("pgbench")
        command = (pgbench, "-n", "-f-", f"-t{count}", conninfo(lab, settings))

        def measure() -> Reading:
            output = run(*command, input=script)
            return 1 / float(re.findall(r"tps = ([\d.]+)", output)[0]), None

        yield measure

    return meter


def after(statement: str, remote: bool = False) -> Meter:
    """Like elapsed, each time after another statement, which is not timed."""

    @contextmanager
    def meter(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
        def measure() -> Reading:
            other.run(statement)
            return timed(lambda: session.run(sql))

        with Session(conninfo(lab, settings)) as session:
            with (lab.remote if remote else lab.local).connect() as other:
                session.run(sql)
                yield measure

    return meter


def slowest_during(statement: str) -> Meter:
    """Seconds of the slowest run of a query, while another connection runs this."""

    @contextmanager
    def meter(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
        def measure() -> Reading:
            with ThreadPoolExecutor(1) as pool:
                work, slowest = pool.submit(other.run, statement), 0.0
                while not work.done():
                    slowest = max(slowest, timed(lambda: session.run(sql))[0])
                    time.sleep(0.001)
            work.result()
            return slowest, None

        with Session(conninfo(lab, settings)) as session, lab.local.connect() as other:
            session.run(sql)
            yield measure

    return meter


def proportional_megabytes(pid: int) -> float:
    """Private memory, and a fair share of the shared memory that a process has used."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem):\s*(\d+)", rollup))) / 1024


def memory_of(connections: int, warm_up: str) -> Meter:
    """Megabytes that a query adds to so many connections, which have run another."""

    @contextmanager
    def meter(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
        def footprint(sessions: list[Session], query: str) -> float:
            for session in sessions:
                session.run(query)
            return sum(proportional_megabytes(session.pid) for session in sessions)

        def measure() -> Reading:
            with ExitStack() as stack:
                sessions = [
                    stack.enter_context(Session(conninfo(lab, settings)))
                    for _ in range(connections)
                ]
                before = footprint(sessions, warm_up)
                grown = footprint(sessions, sql) - before
            return grown, None

        yield measure

    return meter


@contextmanager
def duckdb(lab: Lab, sql: str, settings: Settings) -> Iterator[Run]:
    """Seconds that DuckDB takes on one thread, over its own copy in memory."""
    if not shutil.which("duckdb"):
        raise Unavailable("duckdb is not on the PATH")
    command = ["duckdb", "-init", "/dev/null", "-bail", "-csv", "-noheader"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(statement: str) -> list[list[str]]:
            assert process.stdin and process.stdout
            print(f"{statement};", file=process.stdin, flush=True)
            return list(csv.reader([process.stdout.readline()]))

        with scratch_folder() as folder:
            for table in set(re.findall(r"(?:FROM|JOIN) (\w+)", sql)):
                file = f"'{folder}/{table}.csv'"
                lab.admin.run(f"COPY facts.{table} TO {file} (FORMAT csv, HEADER)")
                ask(f"CREATE TABLE {table} AS FROM {file}; SELECT 1")
        ask("SET threads = 1; SELECT 1")
        yield lambda: timed(lambda: ask(sql))
