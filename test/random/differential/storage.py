"""Has another extension keep the local tables: $LOCAL is hypertables or distributed."""

import re

from harm import COUNTING
from neighbours import beside, join_cluster


class Heaps:
    """PostgreSQL's own tables, and the only ones whose work the meter can count."""

    is_stock = True
    prelude = ""
    broken_plan = None  # what stock's plan has if a node of it would crash when reached
    reference = []  # settings for the run that says what is right

    def start(self, installation, new_server):
        return new_server(COUNTING)

    def convert(self, random, name, rows, policy):
        """The statements that hand over a table, which has its rows."""
        return []

    def excuse(self, outcome, case):
        """For what may be the other extension's fault, which a plan without us could
        meet too: the settings that avoid it, if any.  None for any other outcome."""
        return None


class Hypertables(Heaps):
    """Of about four chunks.  Most are compressed, and some of those have late rows."""

    is_stock = False
    prelude = "CREATE EXTENSION timescaledb;"
    reference = ["timescaledb.enable_ordered_append = off"]  # it may misorder chunks
    REFUSALS = [
        "locking compressed tuples",
        "only supports tableoid system column",
        "could not find pathkey item",
        "bind message supplies 0 parameters",
    ]

    def start(self, installation, new_server):
        return new_server(beside(installation, "timescaledb", COUNTING))

    def convert(self, random, name, rows, policy):
        script = [
            f"SELECT create_hypertable('{name}', 'id', migrate_data => true,"
            f" chunk_time_interval => {rows // 4 + 1})"
        ]
        if policy:  # TimescaleDB compresses no table under row security
            return script
        segments = random.choice(["", "c", "v"])
        return script + [
            f"CREATE TEMP TABLE late AS SELECT * FROM {name}"
            f" WHERE id % 11 = {random.randrange(11)}",
            f"DELETE FROM {name} WHERE id IN (SELECT id FROM late)",
            f"ALTER TABLE {name} SET (timescaledb.compress,"
            f" timescaledb.compress_segmentby = '{segments}')",
            f"SELECT compress_chunk(chunk) FROM show_chunks('{name}') WITH ORDINALITY"
            f" AS c (chunk, n) WHERE n <> {random.randrange(6)}",
            f"INSERT INTO {name} TABLE late",
            "DROP TABLE late",
            f"ANALYZE {name}",
        ]

    def excuse(self, outcome, case):
        sampled = case.checks and "TABLESAMPLE" in str(case.statements)
        if sampled or any(message in outcome for message in self.REFUSALS):
            return []  # a write moves the rows that a sample picks by their place
        asks_hypertable = re.search(r'sent to "\w+" \(', outcome)
        if "stock never gets here" in outcome and not asks_hypertable:
            return ["timescaledb.enable_chunk_append = off"]  # it runs InitPlans early
        if "parallel_setup_cost = 0" in case.settings:
            return ["timescaledb.enable_parallel_chunk_append = off"]  # it loses rows
        return ["timescaledb.enable_sparse_index_bloom = off"]  # as for name = text


class Distributed(Heaps):
    """Over two workers, or on both.  A case's SET LOCAL reaches them."""

    is_stock = False
    broken_plan = "Seq Scan on (t2|shards) "  # they are partitioned
    prelude = "SET citus.propagate_set_commands = none;"  # it would send the whole script

    def start(self, installation, new_server):
        ours = {
            "citus.propagate_set_commands": "local",
            "citus.enable_repartition_joins": "on",
            "citus.shard_count": 2,
            "jit": "off",
        }
        servers = [
            new_server(beside(installation, "citus", COUNTING | ours)) for _ in "123"
        ]
        for server in servers:
            with server.connect() as db:  # workers are reached as the case's role
                db.run(
                    "UPDATE pg_authid SET rolcanlogin = true WHERE rolname = 'pg_monitor'"
                )
        join_cluster(servers)
        return servers[0]

    def convert(self, random, name, rows, policy):
        script = []
        if policy:  # Citus crashes on a join to a local table under row security
            script += [
                f"DROP POLICY {policy} ON {name}",
                f"ALTER TABLE {name} DISABLE ROW LEVEL SECURITY",
            ]
        if random.random() < 0.3:
            script.append(f"SELECT create_reference_table('{name}')")
        else:
            script.append(f"SELECT create_distributed_table('{name}', 'id')")
        return script + [
            f"SELECT truncate_local_data_after_distributing_table('{name}')",
            f"ANALYZE {name}",
        ]

    def excuse(self, outcome, case):
        """It joins a named lookup only where it would join a local table."""
        return [] if case.named and outcome.startswith("0A000") else None


STORAGES = {"heaps": Heaps, "hypertables": Hypertables, "distributed": Distributed}
