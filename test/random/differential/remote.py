"""What may lie behind a foreign table, and the servers that lead there."""

from collections import namedtuple

COLUMNS = ("id", "a", "b", "c", "v", "pad")
LISTED = ", ".join(COLUMNS)

ABROAD = "abroad"  # a database that folds no accents, and has no sign for the euro
CREATE_ABROAD = f"CREATE DATABASE {ABROAD} TEMPLATE template0 LOCALE 'C' ENCODING LATIN1"
NOT_ABROAD = "€"

# The arguments of Meter.add_server().
SERVERS = {
    "loopback0": dict(settings="-c jit=off"),
    # A fifth of the usual threshold, since even the huge tables are rather small.
    "loopback1": dict(settings="-c jit=on -c jit_above_cost=20000", extensions="citext"),
    "abroad": dict(dbname=ABROAD),
    "abroad_citext": dict(dbname=ABROAD, extensions="citext"),
}
BEHIND = "behind"  # a remote session's own foreign server, which is not counted

# Whether a foreign table over it takes an INSERT, and whether ctid names one of its rows.
Form = namedtuple("Form", "name weight insertable has_ctid")
FORMS = [
    Form("table", 6, True, True),
    Form("unindexed", 2, True, True),
    Form("abroad", 2, True, True),
    Form("partitioned", 3, True, False),
    Form("chained", 1, True, False),
    Form("view", 1, True, False),
    Form("computed", 2, False, False),
]
COMPUTED = [  # views that return the rows of {0}
    "SELECT id + 0 AS id, coalesce(a, a) AS a, b, c + 0 AS c, v, pad FROM {0}",
    "SELECT id::text::int AS id, a, CASE WHEN id >= 0 THEN b END AS b, c, v, pad"
    " FROM {0}",
    "SELECT x.id, y.a, x.b, y.c, x.v, y.pad FROM {0} x JOIN {0} y USING (id)",
    f"SELECT DISTINCT ON (id) {LISTED} FROM {{0}}",
    f"SELECT {LISTED} FROM {{0}} WHERE id % 2 = 0"
    f" UNION ALL SELECT {LISTED} FROM {{0}} WHERE id % 2 <> 0",
]


def abroad(statements):
    """A statement that runs these in the other database."""
    return f"SELECT dblink_exec('{ABROAD}', $abroad${'; '.join(statements)}$abroad$)"


def foreign_table(name, columns, server, relation, options=""):
    return (
        f"CREATE FOREIGN TABLE {name} ({columns}) SERVER {server}"
        f" OPTIONS (table_name '{relation}'{options})"
    )


def delicate_views(random, rows):
    """Foreign tables over views that bear only the plain read that stock gives them.

    The casts of `numbers` are safe only above its join.  `popped` empties a queue.
    """
    columns = "id int, c int, v int"
    analyzed = random.choice([[], ["ANALYZE numbers"]])
    return [
        f"""CREATE TABLE queue WITH (autovacuum_enabled = off) AS
        SELECT n AS id, n / 2 AS c, n % 8 AS v FROM generate_series(0, {rows}) n""",
        """CREATE TABLE attributes AS
        SELECT * FROM (VALUES (1, 'int'), (2, 'text')) a (attribute, type)""",
        """CREATE TABLE facts AS SELECT 1 AS attribute, id::text, c::text, v FROM queue
        UNION ALL SELECT 2, 'red', 'green', v FROM queue""",
        """CREATE VIEW numbers_remote AS SELECT id::int, c::int, v
        FROM facts JOIN attributes USING (attribute) WHERE type = 'int'""",
        "ANALYZE attributes, facts",
        foreign_table("numbers", columns, "loopback0", "numbers_remote"),
        *analyzed,
        """CREATE FUNCTION pop() RETURNS SETOF queue LANGUAGE sql
        AS 'DELETE FROM round.queue RETURNING *'""",
        "CREATE VIEW popped_remote AS SELECT * FROM pop()",
        foreign_table("popped", columns, "loopback0", "popped_remote"),
    ]
