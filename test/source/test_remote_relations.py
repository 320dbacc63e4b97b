"""The relation behind a foreign table is not taken for a plain table like ours."""

import psycopg2
import pytest
from joins import BY_KEY

KEYS = """CREATE TABLE wanted AS SELECT n AS id FROM generate_series(1, 100) n;
    ANALYZE wanted;"""
STORED = f"""{KEYS} CREATE TABLE stored AS SELECT n AS id, n::text AS v
    FROM generate_series(1, 20000) n;
    CREATE INDEX ON stored (id); ANALYZE stored;"""
JOIN = "SELECT * FROM wanted LEFT JOIN t USING (id)"
SUBQUERY = "SELECT id, (SELECT max(t.id) FROM t WHERE t.id = w.id) FROM wanted w"


def note_of(client, sql=JOIN):
    (node,) = client.db.lookup_nodes(sql)
    return node.get("Lookup Note", "")


SAFE_VIEWS = {
    "plain": "TABLE stored",
    "another column can fail": "SELECT id, v::int + 1 AS v FROM stored",
    "join": "SELECT id, a.v::int FROM stored a JOIN stored b USING (id)",
    "groups": "SELECT id, sum(v::int) FROM stored GROUP BY id",
    "arms": """SELECT id, v::int FROM stored UNION ALL SELECT id, id + 1 FROM stored
        UNION ALL SELECT -1, 0""",
    "odd names": 'SELECT id, v::int AS "} :resno 1 {" FROM stored',
}


@pytest.mark.parametrize("view", SAFE_VIEWS)
def test_a_view_with_a_stored_key_is_asked_by_key(metered, view):
    client = metered(f"{STORED} CREATE VIEW remote.t AS {SAFE_VIEWS[view]}")
    assert client.check_node(JOIN).rows < 210


GUARDED = "SELECT v::int AS id FROM value JOIN attribute a USING (id) WHERE kind = 'int'"


@pytest.mark.parametrize(
    "view",
    [
        GUARDED,
        "TABLE inner_view",
        f"SELECT id FROM wanted UNION ALL {GUARDED}",
        """SELECT w.id FROM value JOIN attribute a USING (id)
            JOIN wanted w ON w.id = v::int WHERE kind = 'int'""",
    ],
    ids=["key", "view of a view", "arm", "join"],
)
def test_a_key_that_the_view_guards_is_not_filtered(metered, view):
    client = metered(
        f"""{KEYS} CREATE TABLE attribute (id int PRIMARY KEY, kind text);
        INSERT INTO attribute VALUES (0, 'int'), (1, 'text');
        CREATE TABLE value AS SELECT n % 2 AS id, (ARRAY[n::text, 'red'])[n % 2 + 1] AS v
            FROM generate_series(1, 5000) n;
        ANALYZE attribute, value;
        CREATE VIEW inner_view AS {GUARDED}; CREATE VIEW remote.t AS {view}"""
    )
    client.check_node(JOIN)
    assert "remote view" in note_of(client)


def test_a_key_that_can_fail_is_not_computed_inside_a_view(metered):
    client = metered(
        f"""{STORED} CREATE TABLE odd AS SELECT 1 AS parity; ANALYZE odd;
        CREATE TABLE split AS SELECT id, id % 2 AS parity FROM stored; ANALYZE split;
        CREATE VIEW remote.t AS SELECT * FROM split JOIN odd USING (parity)"""
    )
    client.check_node("SELECT * FROM wanted w LEFT JOIN t ON t.id / t.parity = w.id")


PARTS = f"""{KEYS} CREATE TABLE remote.t (id int, part int) PARTITION BY LIST (part);
    CREATE TABLE t0 PARTITION OF remote.t FOR VALUES IN (0);
    CREATE TABLE t1 PARTITION OF remote.t FOR VALUES IN (1);
    INSERT INTO remote.t SELECT n, n % 2 FROM generate_series(1, 20000) n;
    CREATE INDEX ON remote.t (id); ANALYZE remote.t"""


def test_a_locked_partition_that_is_pruned_is_not_waited_for(metered):
    client = metered(PARTS, settings="-c lock_timeout=1s")
    client.meter.admin.run("BEGIN; LOCK t0")
    assert len(client.db.run(f"{JOIN} WHERE part = 1")) == 50
    assert client.trace.joins == 1


@pytest.mark.parametrize(
    "index",
    [
        "CREATE INDEX ON remote.t USING brin (id)",
        """CREATE INDEX ON remote.t (id) WHERE id < 0; CREATE INDEX ON remote.t (v)""",
    ],
    ids=["brin", "partial"],
)
def test_a_key_without_a_usable_index_is_sent_as_no_range(metered, index):
    client = metered(f"{STORED} CREATE TABLE remote.t AS TABLE stored; {index}")
    client.check_node(JOIN)
    assert "id = ANY" in client.meter.last_log and "id >=" not in client.meter.last_log


@pytest.mark.parametrize(
    "condition, is_batched",
    [
        ("t.v LIKE w.id || '00%'", False),
        ("w.id IS NULL OR t.id = w.id", False),
        ("t.part = w.id", False),
        ("t.id = w.id AND (t.v IS NULL OR t.v LIKE w.id || '%')", True),
    ],
)
def test_a_subquery_whose_index_needs_the_value_is_not_batched(
    metered, condition, is_batched
):
    partial = "CREATE INDEX ON remote.t (part) WHERE part > 0" * ("part" in condition)
    client = metered(
        f"""{STORED} CREATE TABLE remote.t AS SELECT *, id AS part FROM stored;
        CREATE INDEX ON remote.t (id); CREATE INDEX ON remote.t (v text_pattern_ops);
        ANALYZE remote.t; {partial}"""
    )
    client.check(f"SELECT (SELECT count(*) FROM t WHERE {condition}) FROM wanted w")
    assert (client.trace.batches > 0) == is_batched


POP = """CREATE FUNCTION pop() RETURNS SETOF int LANGUAGE sql
    AS 'DELETE FROM public.stored RETURNING id';"""
EFFECTS = {
    "function": "CREATE VIEW remote.t AS SELECT id FROM pop() id",
    "view of a view": """CREATE VIEW popped AS SELECT pop() AS id;
        CREATE VIEW remote.t AS TABLE popped""",
    "sequence": """CREATE SEQUENCE s; CREATE VIEW remote.t AS
        SELECT id FROM stored WHERE nextval('s') <= 20000""",
    "limit": "CREATE VIEW remote.t AS SELECT id FROM stored LIMIT 20000",
}


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("mode", ["auto", *BY_KEY])
def test_a_view_with_effects_is_read_once(metered, effect, mode):
    client = metered(f"{STORED} {POP} {EFFECTS[effect]}")
    client.db.set({"lookupjoin.mode": mode, "lookupjoin.batch_size": 10})
    rows, load = client.measure("SELECT count(t.id) FROM wanted LEFT JOIN t USING (id)")
    assert rows == [(100,)] and client.trace.joins == 1
    assert load.keys < 100 and load.requests < 6


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_view_that_cannot_be_sized_is_not_taken_for_empty(metered, effect):
    client = metered(f"{STORED} {POP} {EFFECTS[effect]}")
    rows, _ = client.measure(
        """WITH dear AS MATERIALIZED (TABLE wanted)
        SELECT count(*) FROM dear WHERE id IN (SELECT id FROM t WHERE id > 0)"""
    )
    assert rows == [(100,)] and client.trace.joins == 1


def test_a_table_that_has_grown_is_not_taken_for_empty(metered):
    client = metered(f"{KEYS} CREATE TABLE remote.t (id int)")
    sql = """WITH dear AS MATERIALIZED (TABLE wanted)
        SELECT count(*) FROM dear JOIN t USING (id) WHERE t.id > 0"""
    client.check_node(sql)
    client.db.run("INSERT INTO remote.t TABLE wanted")
    assert client.db.run(sql) == [(100,)]


def test_a_loop_stays_where_no_key_could_be_sent(metered):
    client = metered(
        f"{STORED} CREATE VIEW remote.t AS SELECT id FROM stored WHERE random() < 2",
        "estimate",
    )
    assert client.check(f"{JOIN} WHERE wanted.id < 4").rows < 10


def test_a_view_with_effects_is_not_asked_in_batches(metered):
    client = metered(
        f"""{STORED} CREATE SEQUENCE s;
        CREATE VIEW remote.t AS SELECT id FROM stored WHERE (SELECT nextval('s')) > 0"""
    )
    client.db.run(SUBQUERY)
    assert client.db.value("SELECT last_value FROM s") == 100


def test_a_view_that_gains_an_effect_is_noticed(metered):
    client = metered(f"{STORED} {POP} CREATE VIEW remote.t AS SELECT id FROM stored")
    assert client.check_node(JOIN).rows < 110
    client.db.run("CREATE OR REPLACE VIEW remote.t AS SELECT id FROM pop() id")
    assert "volatile" in note_of(client)


@pytest.mark.parametrize("real", ["middle", "through_a_view"])
def test_a_remote_foreign_tables_types_are_not_believed(metered, real):
    client = metered(
        """CREATE TABLE event AS SELECT timestamp '2024-01-01 10:00' AS id;
        CREATE TABLE wanted AS SELECT id::date FROM event; ANALYZE wanted"""
    )
    client.db.run(
        f"""CREATE FOREIGN TABLE middle (id date) SERVER plain
            OPTIONS (schema_name 'public', table_name 'event');
        CREATE VIEW through_a_view AS TABLE middle;
        CREATE FOREIGN TABLE t (id date) SERVER plain OPTIONS (table_name '{real}')"""
    )
    client.check_node("SELECT id FROM wanted JOIN t USING (id)")
    assert "foreign table of its own" in note_of(client)


def test_a_default_partition_under_two_range_columns_loses_no_row(metered):
    client = metered(
        """CREATE TABLE remote.t (id int, b int) PARTITION BY RANGE (id, b);
        CREATE TABLE t1 PARTITION OF remote.t FOR VALUES FROM (1, 5) TO (1, MAXVALUE);
        CREATE TABLE t2 PARTITION OF remote.t FOR VALUES FROM (2, 5) TO (3, 0);
        CREATE TABLE rest PARTITION OF remote.t DEFAULT;
        INSERT INTO remote.t SELECT n % 4, n / 4 FROM generate_series(1, 99) n;"""
        + KEYS
    )
    client.db.run("DELETE FROM wanted WHERE id > 2")
    assert client.check_node(JOIN).rows < 60
    assert client.meter.admin.run(
        "SELECT FROM pg_stat_statements WHERE query ~ 'FROM remote.t WHERE .* >= '"
    )


@pytest.mark.parametrize(
    "catalog, by_key",
    [
        ("pg_database", True),
        ("pg_stats", True),
        ("pg_rewrite, pg_proc", True),
        ("pg_class", False),
        ("pg_attribute", False),
        ("pg_index", False),
    ],
)
def test_a_hidden_catalog_is_no_error(metered, catalog, by_key):
    client = metered(
        f"""{STORED} ALTER TABLE stored SET SCHEMA remote;
        ALTER TABLE remote.stored RENAME TO t;
        GRANT USAGE ON SCHEMA remote TO PUBLIC; GRANT SELECT ON remote.t TO PUBLIC"""
    )
    client.meter.admin.run(f"REVOKE SELECT ON {catalog} FROM PUBLIC")
    options = client.db.value("SELECT srvoptions FROM pg_foreign_server")
    (option,) = (text[8:] for text in options if text.startswith("options="))
    client.db.run(
        "ALTER SERVER plain OPTIONS (SET options %s)", f"{option} -c role=pg_checkpoint"
    )
    assert (client.check_node(JOIN).rows < 110) == by_key


@pytest.fixture
def other_database(counting_server):
    """other_database(options, sql) makes the database "other"."""

    def make(options, sql):
        admin.run(f"CREATE DATABASE other TEMPLATE template0 {options}")
        with counting_server.connect("other") as other:
            other.run(f"CREATE SCHEMA remote; {sql}")

    with counting_server.connect() as admin:
        yield make
        admin.run("DROP DATABASE other WITH (FORCE)")


@pytest.mark.parametrize("real", ["citext", "text"])
def test_citext_is_not_compared_under_another_locale(metered, other_database, real):
    other_database(
        "LOCALE 'C' ENCODING 'UTF8'",
        f"CREATE EXTENSION citext; CREATE TABLE remote.t AS SELECT 'ÉMILE'::{real} AS id",
    )
    client = metered(
        """CREATE EXTENSION citext;
        CREATE TABLE wanted AS SELECT 'émile'::citext AS id; ANALYZE wanted""",
        dbname="other",
        extensions="citext",
    )
    client.check_node("SELECT t.id FROM wanted w JOIN t ON t.id::citext = w.id")


def test_a_key_that_the_remote_encoding_lacks_is_no_error(metered, other_database):
    other_database(
        "LOCALE 'C' ENCODING 'LATIN1'", "CREATE TABLE remote.t AS SELECT 'müller' AS id"
    )
    client = metered(
        """CREATE TABLE wanted AS SELECT unnest(ARRAY['müller', '東京']) AS id;
        ANALYZE wanted""",
        dbname="other",
    )
    client.check_node(JOIN)


def test_under_a_remote_timeout_no_command_does_more_than_stocks(metered):
    client = metered(
        f"{STORED} CREATE VIEW remote.t AS TABLE stored",
        settings="-c statement_timeout=20s",
    )
    client.db.run("INSERT INTO wanted SELECT generate_series(101, 500); ANALYZE wanted")
    client.check_node(JOIN)
    (node,) = client.db.lookup_nodes(JOIN)
    assert (node["Lookup Requests"], node["Lookup Keys Sent"]) == (5, 500)

    client.db.run("INSERT INTO wanted SELECT generate_series(501, 4e4); ANALYZE wanted")
    client.check_node(JOIN)


def test_a_batch_that_meets_the_remote_timeout_is_asked_key_by_key(metered):
    """The view hangs at the second row of any one command."""
    client = metered(
        f"""{STORED} CREATE FUNCTION slow(n int) RETURNS int LANGUAGE plpgsql STABLE AS $$
            DECLARE command text := statement_timestamp();
            BEGIN
                IF current_setting('test.command', true) = command THEN
                    PERFORM pg_sleep(60);
                END IF;
                PERFORM set_config('test.command', command, false);
                RETURN n;
            END $$;
        CREATE VIEW remote.t AS SELECT id, slow(id) AS v FROM stored""",
        settings="-c statement_timeout=2s",
    )
    client.check_node("SELECT (SELECT v FROM t WHERE t.id = w.id) FROM wanted w")


def test_a_batch_leaves_another_scans_error_alone(metered):
    client = metered(
        f"""{STORED} CREATE VIEW remote.t AS TABLE stored;
        CREATE VIEW s0 AS SELECT n AS id, CASE n WHEN 105 THEN 'oops' || pg_sleep(0.3)
            ELSE n::text END AS v FROM generate_series(1, 400) n;
        CREATE VIEW s1 AS SELECT n AS id, n AS v FROM generate_series(401, 5000) n"""
    )
    client.meter.add_server("second")
    client.db.run(
        """CREATE TABLE wanted (id int, v int) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE s0 PARTITION OF wanted FOR VALUES FROM (1) TO (401)
            SERVER plain OPTIONS (schema_name 'public', async_capable 'true');
        CREATE FOREIGN TABLE s1 PARTITION OF wanted FOR VALUES FROM (401) TO (9000)
            SERVER second OPTIONS (schema_name 'public', async_capable 'true')"""
    )
    sql = "SELECT sum(v), max((SELECT v FROM t WHERE t.id = w.id)) FROM wanted w"
    assert "LookupBatch" in str(client.db.plan(sql, analyze=False))
    with pytest.raises(psycopg2.errors.InvalidTextRepresentation, match="oops"):
        client.db.run(sql)


@pytest.mark.parametrize("declared", ["name", "varchar(8)", "char(8)"])
@pytest.mark.parametrize("real", ["text", "bpchar"])
def test_a_declared_width_is_no_bound(metered, declared, real):
    client = metered(
        f"""CREATE TABLE stored AS SELECT n AS id, rpad('x', 30000)::{real} AS v
            FROM generate_series(1, 2000) n;
        CREATE TABLE wanted AS SELECT id FROM stored; ANALYZE wanted"""
    )
    client.db.run(
        f"""CREATE FOREIGN TABLE t (id int, v {declared}) SERVER plain
        OPTIONS (schema_name 'public', table_name 'stored')"""
    )
    client.check_node(JOIN)
    # Only a pass that has NULLs in place of wide rows may fetch more than stock does.
    sizes = client.meter.admin.run(
        """SELECT rows / calls FROM pg_stat_statements WHERE query ~ '^FETCH' AND
        substring(query FROM ' c[0-9]+') IN (SELECT substring(query FROM ' c[0-9]+')
            FROM pg_stat_statements WHERE query ~ '^DECLARE' AND query !~ 'THEN c2')"""
    )
    assert sizes and max(sizes) <= (100,)
    assert client.db.lookup_nodes(JOIN)[0]["Lookup Rows Sampled"] > 0
