"""Random chains of joins give stock's answers on tables large enough to be sifted.

The differential tester's local tables are too small for that.  $QUERIES says how many to
compare, and $SEED which.
"""

import os
from collections import Counter
from random import Random

from joins import stock_rows

DIMS = {"tiny": 40, "small": 900, "large": 24000}
SIFTED = ["Main Rows Removed in Scan", "Lookup Rows Removed in Scan"]


def make_tables(db):
    """Each size of key comes as a number and as text.  Some are NULL, or there twice."""
    keys = ", ".join(
        f"nullif(abs(hashint4(n + {rows})) % {rows + 9} - 5, 3)::{kind} AS {name}_{kind}"
        for name, rows in DIMS.items()
        for kind in ("int4", "text", "int2")
    )
    db.run(
        f"""CREATE TABLE fact AS SELECT n AS id, {keys} FROM generate_series(1, 20000) n;
        CREATE TABLE few AS SELECT * FROM fact WHERE id % 13 = 0;
        CREATE TABLE parted (LIKE fact) PARTITION BY HASH (small_int4);
        CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parted TABLE fact;
        DELETE FROM fact WHERE id % 101 = 0;
        ALTER TABLE few ADD gone int; ALTER TABLE few DROP gone"""
    )
    for name, rows in DIMS.items():
        db.run(
            f"""CREATE TABLE {name} AS
                SELECT n, md5(n::text) AS name, key::int8 AS key, key::text AS code
                FROM generate_series(1, {rows}) n, nullif(n % {rows - 7} - 3, 9) key;
            CREATE INDEX ON {name} (key)"""
        )
    db.run("ANALYZE")


def random_chain(dice):
    """Its filters may use x, a column of an outer query."""
    main = dice.choice(["fact", "fact", "parted", "few", "few"])
    tables, tests, columns = f"{main} f", [], ["f.id"]
    dims = [*DIMS, *["large"] * 3 * (main == "few")]
    if dice.random() < 0.4:
        tests.append(f"f.id % {dice.choice([2, 7, 200])} = {dice.choice('1x')}")
    for alias in "abcd"[: dice.randint(1, 4)]:
        dim, kind = dice.choice(dims), dice.choice(["int4", "text", "int2"])
        match = f"{alias}.{'code' if kind == 'text' else 'key'} = f.{dim}_{kind}"
        if dice.random() < 0.5:
            match += f" AND {alias}.n % {dice.choice([2, 3, 10])} = {dice.choice('1x')}"
        join = dice.choice(["JOIN", "JOIN", "LEFT JOIN", "EXISTS", "NOT EXISTS"])
        if join.endswith("JOIN"):
            tables += f" {join} {dim} {alias} ON {match}"
            columns.append(f"{alias}.{dice.choice(['n', 'name'])}")
        else:
            tests.append(f"{join} (SELECT FROM {dim} {alias} WHERE {match})")
    where = " AND ".join(tests) or "true"
    return f"SELECT {', '.join(columns)} FROM {tables} WHERE {where} OFFSET 0"


def random_query(dice):
    chain = random_chain(dice)
    digest = f"SELECT count(*), sum(hashtext(j::text)) FROM ({chain}) j"
    if dice.random() < 0.25:
        return (
            f"SELECT x, d.* FROM unnest('{{1, 0, 99, 1}}'::int[]) x, LATERAL ({digest}) d"
        )
    return digest.replace("= x", "= 0")


def random_settings(dice):
    return {
        "lookupjoin.mode": dice.choice(["auto", "once", "once"]),
        "lookupjoin.memory_limit": dice.choice(["200kB", "1MB", "8MB", "64MB"]),
        "join_collapse_limit": dice.choice([1, 8]),
        "random_page_cost": dice.choice([1, 4]),
        "max_parallel_workers_per_gather": dice.choice([0, 0, 0, 2]),
    }


def test_random_chains_answer_as_stock_does(db):
    make_tables(db)
    db.run(
        """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
        SET min_parallel_table_scan_size = 0"""
    )
    first, sifted = int(os.environ.get("SEED", 0)), Counter()
    for seed in range(first, first + int(os.environ.get("QUERIES", 40))):
        dice = Random(seed)
        sql, settings = random_query(dice), random_settings(dice)
        db.set(settings)
        assert sorted(db.run(sql)) == sorted(stock_rows(db, sql)), (seed, settings, sql)
        sifted.update(
            key for node in db.lookup_nodes(sql) for key in SIFTED if key in node
        )
    assert all(sifted[key] > 0 for key in SIFTED), sifted
