"""The benchmark's two servers, and the data sets in them, each built on first use.

A data set is a schema, made by the script of that name in data/ or by a method here.
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from bench.relay import Relay
from harness.hbase import hbase
from harness.installation import Installation
from harness.mariadb import mariadb
from harness.mongodb import DATABASE, mongodb
from harness.process import ROOT, CommandFailed, give_to_server
from harness.server import Server, Settings
from harness.session import Session

DATA = Path(__file__).parent / "data"
FAR_DELAY = 0.001
SHARD_DELAY = 0.02
ROWS_PER_PUT = 10000

# The library is not preloaded, so that a stock contender runs without it.
SETTINGS: Settings = {
    "shared_buffers": "2GB",
    "work_mem": "256MB",
    "maintenance_work_mem": "512MB",
    "jit": "off",
    "client_min_messages": "warning",
    "autovacuum": "off",
    "max_parallel_workers_per_gather": 0,
}

FUNCTIONS = """
    CREATE EXTENSION IF NOT EXISTS pg_prewarm;
    CREATE OR REPLACE FUNCTION scaled(n int) RETURNS int IMMUTABLE
        RETURN greatest(1, n * %s);
    CREATE OR REPLACE FUNCTION pick(n int) RETURNS int VOLATILE
        RETURN 1 + floor(random() * n)"""


def round_trip(conninfo: str) -> float:
    times = []
    with Session(conninfo) as session:
        for _ in range(100):
            start = time.perf_counter()
            session.run("SELECT")
            times.append(time.perf_counter() - start)
    return statistics.median(times)


class Lab:
    def __init__(
        self, installation: Installation, folder: Path, scale: float, stack: ExitStack
    ) -> None:
        self.scale = scale
        self.stack = stack
        self.ready: set[str] = set()
        self.local = self.start(installation, folder / "local")
        self.remote = self.start(installation, folder / "remote")
        self.remote_ports = {"near": self.remote.port}
        self.admin = stack.enter_context(self.local.connect())

    def start(self, installation: Installation, folder: Path) -> Server:
        server = Server(installation, folder, SETTINGS)
        if not server.data.exists():
            folder.mkdir(parents=True, exist_ok=True)
            give_to_server(folder)
            server.initialize()
        self.stack.enter_context(server)
        with server.connect() as session:
            session.run(FUNCTIONS, self.scale)
        return server

    def provide(self, name: str) -> None:
        if name not in self.ready:
            special = getattr(self, f"provide_{name}", None)
            special() if special else self.load(self.local, name)
            self.ready.add(name)

    def load(self, server: Server, name: str, again: bool = False) -> None:
        """Run a script, unless kept data has its result, and bring that into memory."""
        with server.connect() as session:
            mark = f"complete at scale {self.scale}"
            found = session.value("SELECT obj_description(to_regnamespace(%s))", name)
            if again or found != mark:
                session.run(f"DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}")
                prelude = f"SET search_path = {name}, public; SELECT setseed(0.5)"
                server.psql("-c", prelude, "-f", DATA / f"{name}.sql")
                for table in relations(session, name, "r"):
                    session.run(f"VACUUM (FREEZE, ANALYZE) {table}")
                session.run(f"COMMENT ON SCHEMA {name} IS %s", mark)
                session.run("CHECKPOINT")
            for relation in relations(session, name, "ri"):
                session.run("SELECT pg_prewarm(%s)", relation)

    def link(self, name: str, port: int, **options: str) -> None:
        """Declare a foreign server, or point a kept one to this run's port."""
        if self.admin.run("SELECT FROM pg_foreign_server WHERE srvname = %s", name):
            self.admin.run(f"ALTER SERVER {name} OPTIONS (SET port '{port}')")
        else:
            self.admin.add_server(name, port, "postgres", **options)

    def link_both(self, name: str, port: int, **options: str) -> None:
        """A server with the default options, and a tuned one."""
        tuning = {"use_remote_estimate": "on", "fetch_size": "10000"}
        self.link(name, port, **options)
        self.link(f"{name}_tuned", port, **options, **tuning)

    def distant_port(self, delay: float) -> int:
        """A relay to the remote server, corrected for its own overhead."""
        relay, direct = Relay(self.remote.port, FAR_DELAY), self.remote.conninfo()
        added = round_trip(f"{direct} port={relay.port}") - round_trip(direct)
        relay.delay = delay - (added - FAR_DELAY)
        return relay.port

    def provide_customers(self) -> None:
        self.load(self.remote, "customers")
        self.remote_ports["far"] = self.distant_port(FAR_DELAY)
        for name, port in self.remote_ports.items():
            self.link_both(name, port)
        self.link("analyzed", self.remote.port)
        self.load(self.local, "imports")

    def provide_views(self) -> None:
        self.load(self.remote, "related")
        self.load(self.local, "views")

    def provide_retail(self) -> None:
        self.load(self.remote, "sales", again=True)  # kept data would lack today
        self.link_both("near", self.remote.port)
        self.load(self.local, "retail", again=True)

    def provide_reports(self) -> None:
        self.load(self.remote, "sales")
        port = self.distant_port(FAR_DELAY)
        self.link_both("far", port)
        self.link_both("parallel", port, options="-c max_parallel_workers_per_gather=2")
        self.load(self.local, "reports")

    def provide_sharded(self) -> None:
        self.load(self.remote, "shards")
        port = self.distant_port(SHARD_DELAY)
        for number in range(4):
            self.link(f"shard{number}", port, parallel_commit="on")
        self.load(self.local, "sharded")

    def provide_trade_abroad(self) -> None:
        self.load(self.remote, "trade")
        self.link("analyzed", self.remote.port)
        self.load(self.local, "trade_abroad")

    def provide_cells(self) -> None:
        self.local.installation.install(ROOT / "connectors")
        gateway = self.stack.enter_context(hbase())
        gateway.create("customer", "f")
        rows = range(1, self.admin.value("SELECT scaled(1000000)") + 1)
        for start in rows[::ROWS_PER_PUT]:
            some = rows[start - 1 :][:ROWS_PER_PUT]
            cells = {b"c%07d" % n: {b"f:name": b"%032x" % n} for n in some}
            gateway.put("customer", cells)
        self.admin.run("DROP EXTENSION IF EXISTS lookupjoin_hbase CASCADE")
        gateway.declare(self.admin, "hbase")
        self.load(self.local, "cells", again=True)

    def provide_documents(self) -> None:
        self.local.installation.install(ROOT / "connectors")
        server = self.stack.enter_context(mongodb())
        with server.log_in() as client:
            rows = range(1, self.admin.value("SELECT scaled(1000000)") + 1)
            customers = client[DATABASE].customer
            customers.insert_many(
                {"id": n, "code": f"c{n}", "name": f"{n:032x}"} for n in rows
            )
            customers.create_index("id")
            customers.create_index([("code", 1), ("id", 1)])
        self.admin.run("DROP EXTENSION IF EXISTS lookupjoin_mongodb CASCADE")
        server.declare(self.admin, "mongo")
        self.load(self.local, "documents", again=True)

    def provide_named(self) -> None:
        self.load(self.local, "named", again=True)

    def provide_copies(self) -> None:
        self.load(self.remote, "profiles")
        self.load(self.local, "copies", again=True)

    def provide_pgbench(self) -> None:
        self.local.client("pgbench", "--initialize", "--quiet", "--unlogged-tables")

    def provide_mariadb(self) -> None:
        offered = "SELECT FROM pg_available_extensions WHERE name = 'mysql_fdw'"
        if not self.admin.run(offered):
            raise Unavailable("this PostgreSQL has no mysql_fdw")
        server = self.stack.enter_context(mariadb("--innodb-buffer-pool-size=512M"))
        server.run(
            f"""CREATE TABLE customer (id bigint PRIMARY KEY, name varchar(32),
                code char(12) UNIQUE, email varchar(40) UNIQUE) CHARSET utf8mb4
            SELECT seq * 3 AS id, md5(seq) AS name, concat('C', seq * 3) AS code,
                concat(if(seq % 10, 'Miller', 'Müller'), seq * 3, '@example.org') AS email
            FROM seq_1_to_{self.admin.value("SELECT scaled(1000000)")}"""
        )
        far = Relay(server.port, FAR_DELAY).port
        for name, port in ("mariadb", server.port), ("mariadb_far", far):
            self.admin.run(f"DROP SERVER IF EXISTS {name} CASCADE")
            server.declare(self.admin, name)
            self.admin.run(
                f"""ALTER SERVER {name}
                    OPTIONS (SET port '{port}', character_set 'utf8mb4');
                CREATE SCHEMA IF NOT EXISTS {name};
                IMPORT FOREIGN SCHEMA test FROM SERVER {name} INTO {name}"""
            )


class Unavailable(CommandFailed):
    """A workload or a contender needs a program that is not installed."""


def relations(session: Session, schema: str, kinds: str) -> list[str]:
    found = session.run(
        """SELECT oid::regclass FROM pg_class
        WHERE relnamespace = %s::regnamespace AND strpos(%s, relkind::text) > 0""",
        schema,
        kinds,
    )
    return [name for (name,) in found]
