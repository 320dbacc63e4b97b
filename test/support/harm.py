"""What a statement costs, by the servers' own counts, and what is harm.

The remote server is the local one again, started with COUNTING.  Only the sessions of
foreign servers made by Meter.add_server() are counted as remote.  docs/testing.md gives
the reasons for the weights.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from joins import Trace, assert_same_rows
from psycopg2.extensions import TRANSACTION_STATUS_INTRANS
from sent_keys import keys_in_log

COUNTING = {
    "shared_preload_libraries": "pg_stat_statements,lookupjoin",
    "pg_stat_statements.track": "none",
    "pg_stat_statements.max": 50000,
}
REMOTE_OPTIONS = (
    "-c lookupjoin.enabled=off -c pg_stat_statements.track=top"
    " -c log_statement=all -c log_min_messages=debug1"
)
COMPILED = "] DEBUG:  time to inline:"  # the log's entry for code that JIT has made
# A check of kept rows that only the clock calls for, after the savepoints that it needs.
RECHECK = "statement: SAVEPOINT lookupjoin_recheck;"
RECHECKS = re.compile(rf"^(?:.*statement: SAVEPOINT s\d+\n)*.*{RECHECK}.*\n", re.M)
KINDS = ["plain", "analyzed", "estimate"]  # of foreign tables

FACTOR = 1.25
# In remote rows:
ALLOWANCE = 2000
REQUEST_COST = 100
# In local rows:
REMOTE_ROW_WORK = 10
DESCENT_WORK = 30
PAGE_WORK = 50
PAGE_BYTES = 8192

TRAFFIC = r"""
SELECT coalesce(sum(rows) FILTER (WHERE query ~* '^(FETCH|SELECT|WITH|COPY)'), 0)::bigint,
       coalesce(sum(calls) FILTER (
           WHERE query ~* '^(DECLARE|MOVE|SELECT|WITH|COPY|SAVEPOINT)'), 0)::bigint,
       coalesce(sum(calls) FILTER (
           WHERE query ~* '^(UPDATE|DELETE) .* WHERE ctid = \$1'), 0)::bigint
FROM pg_stat_statements"""
# Whoever locks or changes a row holds one of these locks on its table.
LOCKED = """
SELECT name, locked_row
FROM (SELECT DISTINCT c.oid::regclass::text AS name
      FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
      WHERE l.pid <> %s AND l.mode IN ('RowShareLock', 'RowExclusiveLock')
        AND c.relkind = 'r' AND c.relnamespace <> 'pg_catalog'::regnamespace) tables,
     pgrowlocks(name)"""
# A backend's counts stand still only within a transaction.  They leave out its workers'.
# Files are no fault of a join that is given less memory than a Hash Join has.
LOCAL_READS = """
SELECT current_setting('max_parallel_workers_per_gather') = '0',
       pg_size_bytes(current_setting('lookupjoin.memory_limit')) NOT BETWEEN 0 AND
           pg_size_bytes(current_setting('work_mem'))
           * current_setting('hash_mem_multiplier')::float8 - 1,
       sum(pg_stat_get_xact_tuples_returned(oid) * (relkind <> 'i')::int)::bigint,
       sum(pg_stat_get_xact_tuples_returned(oid) * (relkind = 'i')::int)::bigint,
       sum(pg_stat_get_xact_numscans(oid) * (relkind = 'i')::int)::bigint
FROM pg_class WHERE oid >= 16384"""


@dataclass(frozen=True)
class Load:
    """What a statement had the remote server do, and what it did here."""

    rows: int = 0
    requests: int = 0  # to read, and savepoints
    locked: frozenset = frozenset()
    keys: int = 0
    by_ctid: int = 0  # remote rows that were updated or deleted one at a time
    compiled: int = 0  # by the remote server's JIT
    scanned: int = 0  # local rows, by sequential scans
    index_rows: int = 0
    descents: int = 0  # of local indexes
    pages: int = 0  # read from files or written to them
    pairs: int = 0  # of rows, that a join filter has rejected

    @property
    def cost(self):
        """The remote part, in remote rows."""
        return self.rows + self.keys + REQUEST_COST * self.requests

    @property
    def work(self):
        """Both parts, in local rows."""
        local = self.scanned + self.index_rows + self.pairs
        local += DESCENT_WORK * self.descents + PAGE_WORK * self.pages
        return local + REMOTE_ROW_WORK * self.cost

    def __str__(self):
        return (
            f"{self.rows} rows, {self.keys} keys, {self.requests} requests,"
            f" {len(self.locked)} locked, {self.by_ctid} by ctid,"
            f" {self.compiled} compiled; here {self.scanned} rows scanned,"
            f" {self.index_rows} by index in {self.descents} descents,"
            f" {self.pages} pages, {self.pairs} pairs"
        )


def harm(load, stock):
    """Describe how a load is worse than stock's, or return None."""
    if extra := load.locked - stock.locked:
        fault = f"locks {len(extra)} rows that stock does not"
    elif load.by_ctid and not stock.by_ctid:
        fault = "writes by ctid, which stock does not"
    elif load.compiled and not stock.compiled:
        fault = "sets off the remote JIT, which stock does not"
    elif load.cost > FACTOR * stock.cost + ALLOWANCE:
        fault = f"costs {load.cost} against {stock.cost}"
    elif load.work > FACTOR * stock.work + REMOTE_ROW_WORK * ALLOWANCE:
        fault = f"works {load.work} against {stock.work}"
    else:
        return None
    return f"{fault}\nours:  {load}\nstock: {stock}"


class Meter:
    """Counts through a superuser's session that runs nothing else meanwhile."""

    def __init__(self, admin):
        self.admin = admin
        admin.run(
            """CREATE EXTENSION IF NOT EXISTS pg_stat_statements;
            CREATE EXTENSION IF NOT EXISTS pgrowlocks;
            SET jit = off; SET lookupjoin.enabled = off"""
        )
        self.log = Path(admin.value("SHOW data_directory")).with_name("log")
        self.log_offset = self.log.stat().st_size
        self.local_before = None
        self.last_log = ""  # what the last read() went by

    def add_server(self, name, dbname=None, settings="", **options):
        """Declare a foreign server that leads back to this database, or to another."""
        info = self.admin.connection.info
        options["options"] = f"{REMOTE_OPTIONS} {settings}".strip()
        self.admin.add_server(name, info.port, dbname or info.dbname, **options)

    def import_schema(self, schema, kind, **server):
        """Show a schema as foreign tables, in a schema and server named by kind."""
        self.add_server(kind, use_remote_estimate=str(kind == "estimate"), **server)
        self.admin.run(f"CREATE SCHEMA {kind}")
        self.admin.run(f"IMPORT FOREIGN SCHEMA {schema} FROM SERVER {kind} INTO {kind}")
        tables = self.admin.run(
            "SELECT tablename FROM pg_tables WHERE schemaname = %s", schema
        )
        if kind == "analyzed":
            self.admin.run("ANALYZE " + ", ".join(f"{kind}.{name}" for (name,) in tables))

    def reset(self, session=None):
        """Start counting: also the local work of a session, which is in a transaction."""
        self.admin.run("SELECT pg_stat_statements_reset()")
        self.log_offset = self.log.stat().st_size
        self.local_before = session and self._local_counts(session)

    def read(self, session):
        """The load since reset().  Locks show while the session's transaction is open."""
        ((rows, requests, by_ctid),) = self.admin.run(TRAFFIC)
        locked = frozenset(self.admin.run(LOCKED, session.pid))
        log = self._new_log()
        if RECHECK in log:
            for found in RECHECKS.findall(log):
                requests -= found.count("statement: SAVEPOINT") + 1
            log = RECHECKS.sub("", log)
        self.last_log = log
        remote = rows, requests, locked, keys_in_log(log), by_ctid, log.count(COMPILED)
        return Load(*remote, *self._local(session))

    def _new_log(self):
        with open(self.log, "rb") as log:
            log.seek(self.log_offset)
            return log.read().decode(errors="replace")

    def _local(self, session):
        after = self.local_before and self._local_counts(session)
        if not after:
            return ()
        *reads, calls, size = (now - then for now, then in zip(after, self.local_before))
        return *reads, max(calls, size // PAGE_BYTES)

    def _local_counts(self, session):
        """The session's counts so far, or None where they say nothing."""
        if session.connection.get_transaction_status() != TRANSACTION_STATUS_INTRANS:
            return None
        # Some sessions return every value as text.
        ((is_serial, has_memory, *reads),) = session.run(LOCAL_READS)
        if is_serial not in (True, "t"):
            return None
        files = self._file_io(session) if has_memory in (True, "t") else (0, 0)
        return *(int(count or 0) for count in reads), *files

    def _file_io(self, session):
        """A backend's system calls to read and write files, and their bytes."""
        text = self.admin.value("SELECT pg_read_file(%s)", f"/proc/{session.pid}/io")
        io = {name: int(count) for name, count in re.findall(r"(\w+): (\d+)", text)}
        return io["syscr"] + io["syscw"], io["rchar"] + io["wchar"]


class Client:
    """Runs statements on one kind of server, and undoes them."""

    def __init__(self, admin, db, kind):
        self.db, self.meter, self.trace = db, Meter(admin), Trace(db)
        db.set({"search_path": f"{kind}, public", "jit": "off"})
        db.set({"client_min_messages": "debug2", "statement_timeout": "60s"})

    def measure(self, sql, enabled="on"):
        self.db.run(f"BEGIN; SET LOCAL lookupjoin.enabled = {enabled}")
        self.meter.reset()
        rows = self.db.run(sql)
        load = self.meter.read(self.db)
        self.db.run("ROLLBACK")
        return rows, load

    def check(self, sql):
        """Compare with stock, and return our load."""
        expected, stock = self.measure(sql, "off")
        assert expected, f"the statement proves nothing: {sql}"
        actual, load = self.measure(sql)
        assert_same_rows(actual, expected)
        assert not (found := harm(load, stock)), found
        return load

    def check_node(self, sql):
        """The same, for a statement in which a lookup join or a batch must run.

        One that is answered by totals is checked again without them.
        """
        before, totals = self.trace.joins + self.trace.batches, self.trace.totals
        load = self.check(sql)
        if self.trace.totals > totals:
            self.db.set({"lookupjoin.totals": "off"})
            return self.check_node(sql)
        assert self.trace.joins + self.trace.batches > before, "no node ran"
        return load
