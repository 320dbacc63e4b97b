"""The workloads of joins and named lookups, with their contenders and targets."""

import re
from pathlib import Path
from typing import Iterator

from bench import meters
from bench.model import Contender, Target, Workload
from bench.trino import trino
from harness.server import Settings

HERE = Path(__file__).parent

LOADED: Settings = {"session_preload_libraries": "lookupjoin"}
MEMOIZE: Settings = {"enable_hashjoin": "off", "enable_mergejoin": "off"}
AT_16MB: Settings = {
    "work_mem": "16MB",
    "hash_mem_multiplier": 1,
    "lookupjoin.mode": "once",
}

CUSTOMERS = "SELECT count(*), sum(length(c.name)) FROM {} m JOIN {} c ON c.id = m.{}"
BY_HAND = """WITH c AS MATERIALIZED (SELECT id, name FROM {1}
    WHERE id = ANY (ARRAY(SELECT DISTINCT customer_id FROM {0})))
    SELECT count(*), sum(length(c.name)) FROM {0} m JOIN c ON c.id = m.customer_id"""
INTEGER = "SELECT count(*), sum(d.country) FROM fact f JOIN dim d ON d.id = f.dim_id"
TEXT = """SELECT count(*), sum(octet_length(d.name))
    FROM fact f JOIN dim d ON d.code = f.dim_code"""
SMALL = """SELECT count(*), sum(octet_length(s.name))
    FROM fact f JOIN small s ON s.id = f.s1"""
STAR = """SELECT count(a.name), count(b.name), count(c.name), sum(d.country) FROM fact f
    LEFT JOIN small a ON a.id = f.s1 LEFT JOIN small b ON b.id = f.s2
    LEFT JOIN small c ON c.id = f.s3 LEFT JOIN dim d ON d.id = f.dim_id"""
WIDE = "SELECT count(*), sum(octet_length(pad)) FROM {} LEFT JOIN {} USING (k)"

GET_OR_INSERT = "get_or_insert(NULL::product, code)"
PUT_VERSION = "put_version((NULL, code, city, day, NULL)::member)"
# Each joins the dimension once, and gives every staged row its surrogate key.  They count
# on what the functions cannot: no key comes twice or late, and nobody else writes.
INSERT_BY_SETS = """WITH
    found AS (SELECT code, sk FROM staged LEFT JOIN products USING (code)),
    added AS (INSERT INTO products (code) SELECT code FROM found WHERE sk IS NULL
              RETURNING code, sk)
    SELECT count(coalesce(f.sk, a.sk)) FROM found f LEFT JOIN added a USING (code)"""
VERSIONS_BY_SETS = """WITH
    found AS (SELECT s.*, m.sk, m.ctid AS place,
                     m.sk IS NULL OR m.city IS DISTINCT FROM s.city AS differs
              FROM staged s LEFT JOIN members m ON m.code = s.code AND valid_to IS NULL),
    ended AS (UPDATE members m SET valid_to = f.day
              FROM found f WHERE f.differs AND m.ctid = f.place),
    added AS (INSERT INTO members (code, city, valid_from)
              SELECT code, city, day FROM found WHERE differs RETURNING code, sk)
    SELECT count(coalesce(a.sk, f.sk)) FROM found f LEFT JOIN added a USING (code)"""


def customers(main: str, table: str) -> str:
    return CUSTOMERS.format(main, table, "dim_id" if main == "fact" else "customer_id")


def pair(
    sql: str,
    settings: Settings = {},
    meter: meters.Meter = meters.elapsed,
    label: str = "",
) -> list[Contender]:
    """The same statement and settings, without the library and with it."""
    return [
        Contender(f"stock {label}".strip(), sql, settings, meter, label),
        Contender(f"lookupjoin {label}".strip(), sql, settings | LOADED, meter, label),
    ]


def faster(bound: float, than: str = "stock", subject: str = "lookupjoin") -> Target:
    return Target(bound, (than,), speedup=True, subject=subject)


def by_trino(main: str, table: str) -> Contender:
    schema = "facts" if main == "fact" else "streams"
    sql = customers(main, table).replace("FROM ", f"FROM here.{schema}.")
    return Contender("Trino", sql, meter=trino)


def remote() -> Iterator[Workload]:
    for main, speedup, over_hand in (("sparse", 50, 1.4), ("skewed", 20, 1)):
        for place in ("near", "far"):
            tuned = f"{place}_tuned.customer"
            contenders = pair(customers(main, f"{place}.customer")) + [
                Contender("tuned", customers(main, tuned)),
                Contender("by hand", BY_HAND.format(main, tuned)),
                Contender("server alone", main, meter=meters.finding, question="floor"),
                by_trino(main, f"{place}.customers.customer"),
            ]
            if place == "near":  # far away, a round trip for each key takes minutes
                contenders.append(Contender("Memoize", customers(main, tuned), MEMOIZE))
            targets = [faster(speedup, "tuned"), faster(over_hand, "by hand")]
            targets += [Target(1.15, ("server alone",))] * (main == "sparse")
            yield Workload(
                f"{main}-{place}", "customers,streams", contenders, targets, repeats=9
            )

    first = [
        Contender(
            "lookupjoin", customers("sparse", "near.customer"), LOADED, meters.first
        ),
        Contender(
            "by hand", BY_HAND.format("sparse", "near_tuned.customer"), meter=meters.first
        ),
    ]
    yield Workload(
        "sparse-first", "customers,streams", first, [faster(1.15, "by hand")], repeats=15
    )

    dense = pair(customers("fact", "near.unindexed"))
    dense.append(Contender("tuned", customers("fact", "near_tuned.unindexed")))
    dense.append(by_trino("fact", "near.customers.unindexed"))
    yield Workload("dense", "customers,facts", dense, [faster(6, "tuned")])

    in_a_row = CUSTOMERS.format("sparse", "near.customer", "id")
    contenders = [
        Contender("lookupjoin", in_a_row, LOADED),
        Contender(
            "sparse keys", customers("sparse", "near.customer"), LOADED, question="sparse"
        ),
    ]
    yield Workload(
        "consecutive", "customers,streams", contenders, [faster(1, "sparse keys")]
    )

    hashes = """SELECT count(*), max(md5(repeat(c.name, 20)))
        FROM spread m JOIN far.customer c ON c.id = m.customer_id"""
    by_key = LOADED | {"lookupjoin.mode": "cached"}
    contenders = [
        Contender("lookupjoin", hashes, by_key),
        Contender("in turn", hashes, by_key | {"lookupjoin.direct_remote_read": "off"}),
    ]
    yield Workload("batches", "customers,streams", contenders, [faster(1, "in turn")])

    one, four = (customers("sparse", table) for table in ("whole", "parts"))
    shards = [
        Contender("one shard", one, LOADED),
        Contender("four shards", four, LOADED),
        Contender("four in turn", four, LOADED | {"enable_async_append": "off"}),
        Contender("by hand", BY_HAND.format("sparse", "whole")),
    ]
    level = Target(1.3, ("one shard",), subject="four shards")
    yield Workload("shards", "sharded,streams", shards, [level])

    batched = LOADED | {"lookupjoin.batch_size": 500}
    shards = [
        Contender("one shard", one, batched),
        Contender("four shards", four, batched),
    ]
    yield Workload("shards-many-requests", "sharded,streams", shards, [level])

    star = "SELECT count(a.name), count(b.name), count(c.name) FROM sparse m" + "".join(
        f" LEFT JOIN {table} {alias} ON {alias}.id = m.customer_id"
        for table, alias in zip(("whole", "whole1", "whole2"), "abc")
    )
    contenders = [
        Contender("one lookup", one, LOADED, question="one"),
        Contender("three lookups", star, LOADED),
    ]
    level = Target(1.5, ("one lookup",), subject="three lookups")
    yield Workload("remote-star", "sharded,streams", contenders, [level])


def narrowed() -> Iterator[Workload]:
    star = """SELECT count(*), sum(quantity) FROM {} s JOIN calendar c USING (day)
        JOIN store t ON t.id = s.store_id JOIN product p ON p.id = s.product_id
        WHERE c.quarters_ago = 1 AND t.region = 3 AND p.category = 7"""
    last_day = "SELECT count(*), sum(quantity) FROM {} WHERE day > current_date - 1"
    for name, sql in ("filtered-star", star), ("last-day", last_day):
        contenders = pair(sql.format("sale"))
        contenders.append(Contender("tuned", sql.format("tuned_sale")))
        yield Workload(name, "retail", contenders, [faster(50, "tuned")])


def stores() -> Iterator[Workload]:
    by_id = customers("sparse", "mariadb.customer")
    yield Workload("mariadb", "mariadb,streams", pair(by_id), [faster(20)])
    name = "CASE WHEN m.customer_id % 30 = 0 THEN 'Müller' ELSE 'Miller' END"
    email = f"{name} || m.customer_id || '@example.org'"
    for kind, condition, speedup in (
        ("text", f"c.email = {email}", 20),
        ("char", "c.code = ('C' || m.customer_id)::char(12)", 10),
        ("lower", f"lower(c.email) = lower({email})", 2),
    ):
        sql = by_id.replace("c.id = m.customer_id", condition)
        yield Workload(f"mariadb-{kind}", "mariadb,streams", pair(sql), [faster(speedup)])
    scalar = """SELECT sum(length((SELECT name FROM mariadb_far.customer c
        WHERE c.id = m.customer_id))) FROM sparse m"""
    for place, sql, speedup in ("far", scalar, 10), (
        "near",
        scalar.replace("_far", ""),
        1,
    ):
        yield Workload(
            f"mariadb-subquery-{place}", "mariadb,streams", pair(sql), [faster(speedup)]
        )

    contenders = [
        Contender("lookupjoin", customers("wanted", "by_batch"), LOADED),
        Contender("key by key", customers("wanted", "by_key"), LOADED),
        Contender("whole collection", customers("wanted", "in_full"), LOADED),
    ]
    targets = [faster(20, "key by key"), faster(10, "whole collection")]
    yield Workload("mongodb", "documents", contenders, targets)
    both = customers("wanted", "by_pair") + " AND c.code = 'c' || m.customer_id"
    fields = [contenders[0], Contender("two fields", both, LOADED)]
    level = Target(2, ("lookupjoin",), subject="two fields")
    yield Workload("mongodb-two-fields", "documents", fields, [level])
    yield Workload("hbase", "cells", contenders[:2], targets[:1], repeats=21)


def sides() -> Iterator[Workload]:
    for name, view in (("remote-view", "located"), ("remote-aggregate", "paid")):
        contenders = pair(customers("sparse", f"near.{view}"))
        contenders.append(Contender("tuned", customers("sparse", f"near_tuned.{view}")))
        yield Workload(name, "customers,views,streams", contenders, [faster(20, "tuned")])

    totals = "SELECT count(*), sum(total) FROM audited JOIN balance USING (account)"
    yield Workload("local-aggregate", "ledger", pair(totals), [faster(50)])

    twelve = "SELECT * FROM sparse m" + "".join(
        f" JOIN near.{table} t{n} ON t{n}.id = m.customer_id + {n}"
        for n, table in enumerate(["located", "paid", "customer"] * 2 + ["customer"] * 3)
    )
    contenders = pair(twelve, meter=meters.planning)
    yield Workload(
        "planning-sides", "customers,views,streams", contenders, [Target(1.5)], repeats=51
    )


def subqueries() -> Iterator[Workload]:
    rows = "FROM far.customer c WHERE c.id = m.customer_id"
    scalar = f"SELECT sum(length((SELECT name {rows}))) FROM sparse m"
    lateral = f"""SELECT sum(length(names::text)) FROM sparse m
        LEFT JOIN LATERAL (SELECT json_agg(name) AS names {rows}) j ON true"""
    for name, sql, speedup in ("subquery", scalar, 100), ("lateral", lateral, 50):
        yield Workload(name, "customers,streams", pair(sql), [faster(speedup)])


def ranges() -> Iterator[Workload]:
    join = "SELECT count(*), sum(r.id) FROM event e JOIN {} r ON {}"
    for name, table, condition in (
        ("ranges", "band", "r.span @> e.point"),
        ("networks", "network", "e.address <<= r.net"),
    ):
        yield Workload(name, "ranges", pair(join.format(table, condition)), [faster(5)])

    between = join.format("band", "e.point BETWEEN r.low AND r.high")
    tenfold = between.replace("event", "event_10").replace("band", "band_10")
    contenders = [
        Contender("lookupjoin 1×", between, LOADED, question="1×"),
        Contender("lookupjoin 10×", tenfold, LOADED, question="10×"),
    ]
    level = Target(12, ("lookupjoin 1×",), subject="lookupjoin 10×")  # n log n
    yield Workload("ranges-tenfold", "ranges", contenders, [level], repeats=3)

    valid = "r.k = e.k AND r.since <= e.day AND (r.until IS NULL OR e.day < r.until)"
    latest = """SELECT count(*), sum(r.id) FROM event e, LATERAL (SELECT id FROM {} r
        WHERE r.k = e.k AND r.since <= e.day ORDER BY r.since DESC LIMIT 1) r"""
    indexed = Contender("indexed", latest.format("indexed_version"))
    contenders = [*pair(join.format("version", valid)), indexed]
    yield Workload("versions", "ranges", contenders, [faster(20), faster(3, "indexed")])

    contenders = [indexed, Contender("lookupjoin", latest.format("version"), LOADED)]
    yield Workload("as-of", "ranges", contenders, [faster(1, "indexed")])


def local() -> Iterator[Workload]:
    floor = Contender(
        "scan alone", "SELECT count(*), sum(s1) FROM fact", question="floor"
    )
    joins = {
        "integer": (INTEGER, 12),
        "text": (TEXT, 6),
        "small": (SMALL, 6),
        "star": (STAR, 10),
        "selective-star": (STAR.replace("LEFT ", "") + " WHERE c.id % 100 = 0", 3),
    }
    for name, (sql, speedup) in joins.items():
        others = [
            Contender("Memoize", sql, MEMOIZE),
            Contender(
                "DuckDB", sql.replace("octet_length", "strlen"), meter=meters.duckdb
            ),
            floor,
        ]
        targets = [faster(speedup)] + [faster(1, "DuckDB")] * (name == "text")
        yield Workload(name, "facts", pair(sql) + others, targets)

    for name, sql, bound in (("spill-integer", INTEGER, 4.5), ("spill-text", TEXT, 3.5)):
        yield Workload(name, "facts", pair(sql, {"work_mem": "4MB"}), [faster(bound)])

    filtered = f"{SMALL} WHERE s.id % 50 = 0 AND f.qty < 50"
    yield Workload("filtered", "facts", pair(filtered), [faster(2)])
    left = "SELECT sum(d.country) FROM sparse m LEFT JOIN dim d ON d.id = m.customer_id"
    yield Workload("few-left", "facts,streams", pair(left), [faster(2)])

    few = (
        INTEGER.replace("fact f", "parted f")
        + " WHERE d.code BETWEEN 'C000000101' AND 'C000000200'"
    )
    yield Workload("partitions", "facts,parted", pair(few), [faster(1)])

    parallel = pair(INTEGER, {"max_parallel_workers_per_gather": 1})
    yield Workload("parallel", "facts", parallel, [faster(7)])


def named() -> Iterator[Workload]:
    scalar = "SELECT sum(octet_length({})) FROM fact f"
    subquery = scalar.format("(SELECT name FROM small s WHERE s.id = f.s1)")
    get = scalar.format("(lookupjoin.get(NULL::small_lookup, f.s1)).name")
    for name, stock, ours, speedup in (
        ("loop", "SELECT loop_select()", "SELECT loop_get()", 20),
        ("scalar", subquery, get, 15),
    ):
        contenders = [Contender("stock", stock), Contender("lookupjoin", ours, LOADED)]
        yield Workload(name, "facts,named", contenders, [faster(speedup)])


def writes() -> Iterator[Workload]:
    credit = "SELECT count(*), sum(credit) FROM far.customer"
    meter = meters.writing("customers.customer", credit, True)
    for name, write in (
        ("update", "UPDATE far.customer c SET credit = credit + 1 FROM sparse m"),
        ("delete", "DELETE FROM far.customer c USING sparse m"),
    ):
        contenders = pair(f"{write} WHERE c.id = m.customer_id", meter=meter)
        yield Workload(name, "customers,streams", contenders, [faster(100)], repeats=3)

    for name, table, columns, call, by_sets in (
        ("get-or-insert", "products", "code", GET_OR_INSERT, INSERT_BY_SETS),
        ("put-version", "members", "code, city, valid_to", PUT_VERSION, VERSIONS_BY_SETS),
    ):
        outcome = f"SELECT count(*), sum(hashtext(ROW({columns})::text)) FROM {table}"
        meter = meters.writing(f"dimensions.{table}", outcome)
        ours = f"SELECT count((lookupjoin.{call}).sk) FROM staged"
        contenders = [
            Contender("set-based", by_sets, meter=meter),
            Contender("lookupjoin", ours, LOADED, meter),
        ]
        yield Workload(name, "dimensions", contenders, [Target(1, ("set-based",))])


def shared() -> Iterator[Workload]:
    data = "customers,facts,copies"
    start = "\\set id random(1, 1000000)\n"
    write = "SELECT pg_current_xact_id();\n"  # so that no two probes see the same commits
    for name, before, table, lookup, count, target in (
        ("one-probe-far", start, "far_profile", "far_copy", 200, faster(30)),
        ("one-probe-follow", start, "dim", "dim_followed", 20000, Target(1)),
        ("one-probe-follow-busy", start + write, "dim", "dim_followed", 20000, Target(1)),
    ):
        query = f"{before}SELECT name FROM {table} WHERE id = :id;"
        get = f"{before}SELECT (lookupjoin.get(NULL::{lookup}, :id)).name;"
        contenders = [
            Contender("stock", query, meter=meters.transactions(count)),
            Contender("lookupjoin", get, LOADED, meters.transactions(20000)),
        ]
        yield Workload(name, data, contenders, [target], repeats=7)

    contenders = [
        Contender("stock", INTEGER),
        Contender("lookupjoin", INTEGER.replace("dim d", "dim_copy d"), LOADED),
        Contender("followed", INTEGER.replace("dim d", "dim_followed d"), LOADED),
    ]
    yield Workload("shared-join", data, contenders, [faster(10)])

    every = """SELECT count(lookupjoin.get(NULL::dim_copy, id))
        FROM (SELECT generate_series(1, {}) AS id) ids"""
    contenders = [
        Contender(
            name, every.format(1000000), LOADED, meters.memory_of(n, every.format(0))
        )
        for name, n in (("one connection", 1), ("32 connections", 32))
    ]
    level = Target(1.2, ("one connection",), subject="32 connections")
    yield Workload("shared-memory", data, contenders, [level], unit="MB", repeats=1)

    refresh = "SELECT lookupjoin.refresh{}('copies.near_copy')"
    probe = "SELECT lookupjoin.has(NULL::near_copy, 1)"
    change = """UPDATE profiles.profile
        SET changed = (SELECT max(changed) FROM profiles.profile) + id * interval '1 s'
        WHERE id % 1000 = 0"""
    contenders = [
        Contender("refresh", refresh.format("")),
        Contender(
            "changed", refresh.format("_changed"), meter=meters.after(change, True)
        ),
        Contender(
            "slowest probe",
            probe,
            meter=meters.slowest_during(refresh.format("")),
            question="probe",
        ),
    ]
    unhindered = Target(0.05, ("refresh",), subject="slowest probe")
    yield Workload(
        "refresh", data, contenders, [faster(10, "refresh", "changed"), unhindered]
    )


def auto() -> Iterator[Workload]:
    modes = ("once", "cached")
    targets = [
        Target(1.5, modes, subject="auto, analyzed"),
        Target(2.5, modes, subject="auto, never analyzed"),
    ]
    for name, data, main, table in (
        ("sparse", "streams", "sparse", "customer"),
        ("skewed", "streams", "skewed", "customer"),
        ("dense", "facts", "fact", "customer"),
        ("unindexed", "streams", "skewed", "unindexed"),
    ):
        known, unknown = (customers(main, f"{s}.{table}") for s in ("analyzed", "near"))
        contenders = [Contender(m, known, LOADED | {"lookupjoin.mode": m}) for m in modes]
        contenders += [
            Contender(target.subject, sql, LOADED)
            for target, sql in zip(targets, (known, unknown))
        ]
        yield Workload(
            f"auto-{name}", f"customers,{data}", contenders, targets, repeats=3
        )


def memory() -> Iterator[Workload]:
    for name, main, lookup in (
        ("memory-300k", "probe_tenth", "wide_tenth"),
        ("memory-3m", "probe", "wide"),
        ("memory-one-key", "probe_tenth", "wide_lopsided"),
    ):
        contenders = pair(WIDE.format(main, lookup), AT_16MB, meters.memory_growth)
        yield Workload(name, "wide", contenders, [Target(28, ())], unit="MB", repeats=1)


def scaling() -> Iterator[Workload]:
    level = Target(13, ("lookupjoin 1×",), subject="lookupjoin 10×")
    tenfold: dict[str, tuple[str, str, Settings]] = {
        "tenfold": ("facts", INTEGER, {}),
        "tenfold-spilled": ("wide", WIDE.format("probe", "wide"), AT_16MB),
    }
    for name, (data, sql, settings) in tenfold.items():
        tenth = re.sub(r"((FROM|JOIN) \w+)", r"\1_tenth", sql)
        contenders = pair(tenth, settings, label="1×") + pair(sql, settings, label="10×")
        yield Workload(name, data, contenders, [level], repeats=3)

    join = "SELECT count(*), sum(n) FROM {0}_main JOIN {0}_lookup USING (k)"
    for kind, plain in (
        ("sequential", "random"),
        ("multiples", "random"),
        ("prefixed", "suffixed"),
        ("numeric", ""),
        ("uuid", ""),
    ):
        contenders, targets = pair(join.format(kind)), [faster(1)]
        if plain:
            contenders.append(Contender(f"{plain} keys", join.format(plain), LOADED))
            targets.append(Target(1.3, (f"{plain} keys",)))
        yield Workload(f"keys-{kind}", "keys", contenders, targets, repeats=3)


def overhead() -> Iterator[Workload]:
    branches = "JOIN pgbench_branches USING (bid)"
    for name, query, bound in (
        ("select-only", "abalance FROM pgbench_accounts", 1.03),
        ("one-row-join", f"abalance, bbalance FROM pgbench_accounts {branches}", 1.02),
    ):
        script = f"\\set id random(1, 100000)\nSELECT {query} WHERE aid = :id;"
        contenders = pair(script, meter=meters.transactions(3000))
        yield Workload(name, "pgbench", contenders, [Target(bound)], repeats=101)

    twelve = "SELECT * FROM sale" + "".join(
        f" JOIN {table} t{n} ON t{n}.id = sale.{table}_id"
        for n, table in enumerate((["store", "product", "shopper"] * 4)[:11])
    )
    contenders = pair(twelve, meter=meters.planning)
    yield Workload("planning", "star", contenders, [Target(1.15)], repeats=51)

    first = """SELECT c.id > 0 FROM skewed m JOIN near.customer c ON c.id = m.customer_id
        LIMIT 1"""
    contenders = pair(first, meter=meters.rows_fetched)
    yield Workload(
        "limit-1", "customers,streams", contenders, [Target(500, ())], "rows", 1
    )


def queries_in(file: str) -> list[tuple[str, str]]:
    return re.findall(r"^-- query: (\S+)\n([^;]+);", (HERE / file).read_text(), re.M)


def analytic() -> Iterator[Workload]:
    for name, sql in queries_in("star_queries.sql"):
        yield Workload(
            name, "star", pair(sql, {"work_mem": "64MB"}), [Target(1.1)], repeats=21
        )


def trade() -> Iterator[Workload]:
    memory: Settings = {"work_mem": "64MB"}
    for number, sql in queries_in("trade_queries.sql"):
        yield Workload(
            f"q{number}", "trade", pair(sql, memory), [faster(0.95)], repeats=21
        )


def abroad() -> Iterator[Workload]:
    """Stock takes hours over one of these, so answers are compared with local ones."""
    for local in trade():
        stock, ours = local.contenders
        at_home = stock.settings | {"search_path": "trade"}
        contenders = [
            Contender("stock", stock.sql, stock.settings, meters.patience, "cut short"),
            ours,
            Contender("all local", stock.sql, at_home),
        ]
        name = f"{local.name}-foreign"
        targets = [*local.targets, Target(1.5, ("all local",))]
        yield Workload(name, "trade_abroad,trade", contenders, targets, repeats=15)
