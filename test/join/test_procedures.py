"""Lookups in functions, loops and triggers are batched, and nobody can tell."""

import time

import psycopg2
import pytest
from harm import COUNTING, RECHECK, Client, Meter, harm
from joins import sanitized

from harness.server import throwaway

ORDERS = 400
TABLES = f"""
CREATE EXTENSION dblink; CREATE EXTENSION lookupjoin;
CREATE SCHEMA remote;
CREATE TABLE remote.item AS SELECT n AS id, 'c' || n AS code, n % 50 AS kind, n % 7 AS v
    FROM generate_series(1, 20000) n;
ALTER TABLE remote.item ADD PRIMARY KEY (id); CREATE INDEX ON remote.item (code);
CREATE TABLE remote.line AS SELECT n / 3 AS item, n FROM generate_series(1, 30000) n;
CREATE INDEX ON remote.line (item, n);
CREATE TABLE remote.crowd AS SELECT n % 500 AS id, n FROM generate_series(1, 75000) n;
CREATE INDEX ON remote.crowd (id);
CREATE TABLE remote.kind AS SELECT n AS id, 'kind ' || n AS name,
    timestamp '2024-01-01' AS since FROM generate_series(0, 49) n;
CREATE TABLE remote.journal (id int);
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS
    'UPDATE remote.kind SET name = name || ''+''; SELECT 1';
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM public.bump(); RETURN NULL; END';
CREATE TRIGGER pass_on AFTER INSERT OR TRUNCATE ON remote.journal
    EXECUTE FUNCTION pass_on();
CREATE VIEW remote.bumped AS SELECT bump() AS id;
CREATE FUNCTION mislabelled() RETURNS int STABLE LANGUAGE plpgsql AS
    'BEGIN RETURN public.bump(); END';
CREATE VIEW remote.stable AS SELECT mislabelled() AS id;
CREATE DOMAIN bumping AS int CHECK (public.bump() = VALUE);
CREATE VIEW remote.cast AS SELECT id::bumping::int FROM remote.kind WHERE id = 1;
CREATE VIEW remote.xml AS
    SELECT length(table_to_xml('remote.bumped', true, true, '')::text);
CREATE TABLE remote.parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF remote.parted FOR VALUES FROM (0) TO (10000);
CREATE TABLE high PARTITION OF remote.parted DEFAULT;
INSERT INTO remote.parted SELECT id FROM remote.item;
CREATE FUNCTION note(int) RETURNS int LANGUAGE sql AS
    'INSERT INTO remote.journal VALUES ($1) RETURNING id';
CREATE VIEW remote.noted AS SELECT id, note(id) AS v FROM remote.item;
CREATE VIEW remote.clock AS
    SELECT id, statement_timestamp()::text AS name FROM remote.kind;
CREATE TABLE remote.secret AS TABLE remote.kind;
ALTER TABLE remote.secret ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON remote.secret USING (id % 2 = 1);

CREATE TABLE orders AS SELECT n AS i, abs(hashint4(n)) % 9000 + 1 AS a,
    abs(hashint4(-n)) % 9000 + 1 AS b FROM generate_series(1, {ORDERS}) n;
CREATE TABLE sink (LIKE orders, name text);
CREATE FUNCTION code_of(k int) RETURNS text STABLE LANGUAGE plpgsql AS
    'BEGIN RETURN (SELECT code FROM item WHERE id = k); END';
CREATE FUNCTION enrich() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN NEW.name := code_of(NEW.a); RETURN NEW; END';
CREATE FUNCTION kind_of(k int) RETURNS text LANGUAGE plpgsql AS
    'BEGIN RETURN (SELECT name FROM kind WHERE id = k); END';
CREATE ROLE guest LOGIN;
GRANT SET ON PARAMETER pg_stat_statements.track, log_statement, log_min_messages TO guest;
ANALYZE"""
LOOKUPS = """
CREATE USER MAPPING FOR guest SERVER plain
    OPTIONS (user 'guest', password_required 'false');
GRANT USAGE ON SCHEMA remote, plain TO guest;
GRANT SELECT ON ALL TABLES IN SCHEMA remote, plain TO guest;
CREATE FUNCTION items(int[]) RETURNS TABLE (id int, v int) STABLE LANGUAGE sql AS
    'SELECT id, 6 / v FROM plain.item WHERE id = ANY ($1)';
CREATE SEQUENCE asked;
CREATE FUNCTION counted_items(int[]) RETURNS TABLE (id int, v bigint) LANGUAGE sql AS
    'SELECT id, nextval(''public.asked'') FROM unnest($1) id';
SELECT lookupjoin.create_lookup('by_id', key => 'id', source => 'plain.item');
SELECT lookupjoin.create_lookup('fresh', key => 'id', source => 'plain.item',
                                mode => 'reload');
SELECT lookupjoin.create_lookup('risky', key => 'id', batched => true,
                                query => 'SELECT * FROM items($1)');
SELECT lookupjoin.create_lookup('counted', key => 'id', batched => true,
                                query => 'SELECT * FROM counted_items($1)')"""

BY_KEY = "SELECT code INTO x FROM item WHERE id = a;"
EACH_ORDER = "FOR i, a, b IN TABLE orders"
FEW_REQUESTS = 35


@pytest.fixture(scope="module")
def procedures_server(installation):
    with throwaway(installation, COUNTING | {"autovacuum": "off"}) as server:
        with server.connect() as admin:
            admin.run(TABLES)
            Meter(admin).import_schema("remote", "plain")
            admin.run(LOOKUPS)
        yield server


@pytest.fixture
def client(procedures_server):
    with procedures_server.connect() as admin, procedures_server.connect() as db:
        client = Client(admin, db, "plain")
        db.set({"client_min_messages": "notice"})
        yield client
    procedures_server.check_log()


def block(steps, head=EACH_ORDER, before=""):
    """Each turn's `x` goes into app.seen."""
    return f"""DO $do$ DECLARE i int; a int; b int; x text; seen text := ''; keys int[];
        c refcursor; BEGIN {before} {head} LOOP {steps}
        seen := seen || ' ' || coalesce(x, '-'); END LOOP;
        PERFORM set_config('app.seen', seen, false); END $do$"""


def loop(*arguments, **named):
    return f"{block(*arguments, **named)}; SHOW app.seen"


def caught(steps):
    return f"BEGIN {steps} EXCEPTION WHEN OTHERS THEN x := SQLSTATE; END;"


def trigger(when):
    return f"CREATE TRIGGER t {when} ON sink FOR EACH ROW EXECUTE FUNCTION enrich()"


BATCHED = {
    "by key": loop(BY_KEY),
    "exists": loop("x := EXISTS (SELECT FROM line WHERE item = a AND n % 5 = 0);"),
    "aggregate": loop("SELECT sum(n) INTO x FROM line WHERE item = a;"),
    "as of": loop(
        "SELECT n INTO x FROM line WHERE item = a AND n < b ORDER BY n DESC LIMIT 1;"
    ),
    "remote join": loop(
        "SELECT sum(n + v) INTO x FROM item JOIN line ON item = id AND id = a;"
    ),
    "computed key": "SET LOCAL plan_cache_mode = force_generic_plan;"
    + loop("SELECT code INTO x FROM item WHERE id = a * 2 + b % 2;"),
    "custom plans": f"SET LOCAL plan_cache_mode = force_custom_plan; {loop(BY_KEY)}",
    "dynamic": loop(
        "EXECUTE format('SELECT id FROM item WHERE code = %L', t) INTO x;",
        "FOR t IN SELECT 'c' || o.a FROM orders o",
    ).replace("x text", "x text; t text"),
    "exception block": loop(caught(f"{BY_KEY} a := 1 / (a % 9);")),
    "some turns": loop(f"IF b % 3 = 0 THEN {BY_KEY} END IF;"),
    "sorted": loop(BY_KEY, f"{EACH_ORDER} ORDER BY 3"),
    "joined": loop(BY_KEY, "FOR a IN SELECT o.a FROM orders o JOIN orders p USING (i)"),
    "remote rows": loop(BY_KEY, "FOR a IN SELECT n * n % 19997 FROM line WHERE n < 400"),
    "cursor": loop(
        f"FETCH c INTO i, a; EXIT WHEN NOT FOUND; {BY_KEY}",
        "",
        "OPEN c FOR TABLE orders;",
    ),
    "foreach": loop(BY_KEY, "FOREACH a IN ARRAY ARRAY(SELECT o.a FROM orders o)"),
    "foreach variable": loop(
        "x := code_of(a);",
        "FOREACH a IN ARRAY keys",
        "SELECT array_agg(o.a) INTO keys FROM orders o;",
    ),
    "subscript": loop(
        "SELECT code INTO x FROM item WHERE id = keys[n];",
        f"FOR n IN 1..{ORDERS}",
        "SELECT array_agg(o.a) INTO keys FROM orders o;",
    ),
    "function": "SELECT code_of(a + 1) FROM orders",
    "function in a filter": "SELECT i FROM orders WHERE code_of(a) < 'c5'",
    "function in an aggregate": "SELECT max(code_of(a)) FROM orders",
    "function of a group": "SELECT code_of(a), count(*) FROM orders GROUP BY a",
    "function in FROM": "SELECT c FROM orders, code_of(a) c",
    "function in a CTE": "WITH w AS MATERIALIZED (SELECT code_of(a) FROM orders) TABLE w",
    "function in an update": "UPDATE orders SET i = length(code_of(a)) RETURNING *",
    "function of a row": """CREATE FUNCTION f(o orders) RETURNS text LANGUAGE plpgsql AS
        'BEGIN RETURN code_of(o.b); END'; SELECT f(o) FROM orders o""",
    "two calls": "SELECT code_of(a), code_of(b) FROM orders",
    "insert trigger": f"""{trigger('BEFORE INSERT')};
        INSERT INTO sink TABLE orders RETURNING *""",
    "update trigger": f"""INSERT INTO sink TABLE orders; {trigger('BEFORE UPDATE')};
        UPDATE sink SET i = 0 RETURNING *""",
    "get": loop("x := (lookupjoin.get(NULL::by_id, a)).code;"),
    "has in a statement": loop(
        "SELECT lookupjoin.has(NULL::by_id, a) INTO x FROM pg_am LIMIT 1;"
    ),
}


@pytest.mark.parametrize("name", BATCHED)
def test_keys_are_asked_for_in_batches(client, name):
    load = client.check(BATCHED[name])
    assert load.requests <= FEW_REQUESTS, load


def test_one_lookup_finds_the_keys_of_the_next(client):
    first = "SELECT n INTO b FROM line WHERE item = a ORDER BY n LIMIT 1;"
    load = client.check(loop(f"{first} SELECT code INTO x FROM item WHERE id = b;"))
    assert load.requests <= 2 * FEW_REQUESTS, load


@pytest.mark.parametrize(
    "lookup", [BY_KEY, "x := (lookupjoin.get(NULL::by_id, a)).code;"]
)
@pytest.mark.parametrize(
    "turns, most_requests", [(100, 45), (2, ORDERS + 5), (1, ORDERS + 5)]
)
def test_a_procedure_may_commit(client, lookup, turns, most_requests):
    def run(enabled):
        client.db.set({"lookupjoin.enabled": enabled})
        client.meter.reset()
        client.db.run(block(f"{lookup} IF i % {turns} = 0 THEN COMMIT; END IF;"))
        return client.db.value("SHOW app.seen"), client.meter.read(client.db)

    (expected, stock), (actual, load) = run("off"), run("on")
    assert actual == expected and not harm(load, stock)
    assert load.requests <= most_requests, load


def test_a_repeated_key_is_not_asked_for_again(client):
    keys = "INSERT INTO sink SELECT i, a % 10 * 1000 FROM orders"
    load = client.check(f"{trigger('AFTER INSERT')}; {keys}; TABLE sink")
    assert load.requests <= FEW_REQUESTS, load


@pytest.mark.parametrize("result", ["name", "count(*)"])
def test_a_small_table_is_loaded_and_shows_which_keys_it_lacks(client, result):
    lookup = f"SELECT {result} INTO x FROM kind WHERE id = a;"
    load = client.check(loop(f"a := abs(hashint4(a)) % 200; {lookup}"))
    assert load.requests <= FEW_REQUESTS + 5, load


KIND = "x := kind_of(a % 3);"
CHANGES = {
    "update": "UPDATE kind SET name = i;",
    "remote trigger": "INSERT INTO journal VALUES (1);",
    "truncate": "TRUNCATE journal;",
    "copy": "COPY journal FROM PROGRAM 'echo 1';",
    "routed": "INSERT INTO routed VALUES (1);",
    "view with effects": "PERFORM id FROM bumped;",
    "stable view": "PERFORM id FROM stable;",
    "view with a domain": 'PERFORM id FROM "cast";',
    "view of a view's XML": caught("PERFORM length FROM xml;"),
    "analyze": "ANALYZE bumped;",
    "unread CTE": "WITH w AS (INSERT INTO journal VALUES (1)) SELECT kind_of(1) INTO x;",
    "between rows": """INSERT INTO journal SELECT length(kind_of(n % 2))
        FROM generate_series(1, 9) n;
        SELECT sum(id) INTO x FROM journal; seen := seen || x;""",
    "rolled back": caught(
        f"UPDATE kind SET name = i; {KIND} seen := seen || x; RAISE 'no';"
    ),
    "local definition": """ALTER FOREIGN TABLE kind
        ALTER name OPTIONS (SET column_name 'id');""",
}


@pytest.mark.parametrize("name", CHANGES)
def test_own_writes_are_seen(client, name):
    routed = """CREATE TABLE routed (id int) PARTITION BY LIST (id);
        CREATE FOREIGN TABLE there PARTITION OF routed DEFAULT
        SERVER plain OPTIONS (schema_name 'remote', table_name 'journal');"""
    steps = f"IF i % 100 = 0 THEN {CHANGES[name]} END IF; {KIND}"
    assert client.check(routed + loop(steps)).requests < ORDERS / 3


def test_a_write_on_every_turn_does_no_harm(client):
    client.check(loop(f"UPDATE item SET code = i WHERE id = a; {BY_KEY}"))


def test_keys_with_many_rows_do_no_harm(client):
    rows = "FOR b IN SELECT n FROM crowd WHERE id = a LOOP x := b; END LOOP;"
    client.check(loop(f"a := a % 500; {rows}"))
    client.check(loop("a := i; x := EXISTS (SELECT FROM crowd WHERE id = a);"))


def test_others_commits_show_in_the_next_transaction(client):
    rename = "UPDATE remote.kind SET name = %L WHERE id = 1"
    info = client.db.connection.info
    other = f"host={info.host} port={info.port} dbname={info.dbname} user={info.user}"
    steps = f"""x := kind_of(1); CONTINUE WHEN i % 20 <> 0;
        IF i = 40 THEN PERFORM dblink_exec('{other}', format('{rename}', 'new')); END IF;
        IF i = 60 THEN COMMIT; END IF;
        IF i = 80 THEN PERFORM dblink_exec('{other}', format('{rename}', 'kind 1'));
        END IF;"""
    client.db.run(block(steps, "FOR i IN 1..100"))
    assert client.db.value("SHOW app.seen") == " kind 1" * 3 + " new" * 2
    assert client.db.value("SELECT kind_of(1)") == "kind 1"


def test_rows_are_not_used_under_another_role(client):
    role = "PERFORM set_config('role', (ARRAY['guest', 'none'])[1 + i / 30 % 2], true);"
    write = "UPDATE kind SET name = 'mine'; GRANT SELECT ON orders TO guest;"
    assert client.check(write + loop(f"{role} {KIND}")).requests < ORDERS / 4
    client.check(loop(f"{role} SELECT name INTO x FROM secret WHERE id = a % 4;"))


def test_kept_text_is_read_under_the_present_settings(client):
    retype = "ALTER FOREIGN TABLE kind ALTER since TYPE timestamptz;"
    steps = """PERFORM set_config('timezone', 'EST+' || i % 9, true);
        SELECT extract(epoch FROM since) INTO x FROM kind WHERE id = a % 3;"""
    assert client.check(retype + loop(steps)).requests <= FEW_REQUESTS


def test_a_view_is_asked_each_time(client):
    client.db.run(block("SELECT name INTO x FROM clock WHERE id = 1;"))
    assert len(set(client.db.value("SHOW app.seen").split("+00"))) > ORDERS


def test_only_the_rows_that_are_reached_are_locked(client):
    steps = "SELECT code INTO x FROM item WHERE id = a FOR UPDATE; EXIT WHEN i = 30;"
    assert len(client.check(loop(steps)).locked) == 30


FAILING = {
    "on the server": "x := code FROM item WHERE id = a AND 6 / (v + id - a) > 0;",
    "in the key": "SELECT code INTO x FROM item WHERE id = a + 1 / (a % 7);",
    "in a lookup's source": "x := (lookupjoin.get(NULL::risky, a)).v;",
}


@pytest.mark.parametrize("name", FAILING)
def test_only_a_key_that_is_reached_raises_its_error(client, name):
    client.check(loop(f"CONTINUE WHEN a % 7 = 0; {FAILING[name]}"))
    client.check(loop(caught(FAILING[name])))


def test_a_row_that_is_never_reached_may_fail(client):
    query = "SELECT code_of(a + 0 / (100 - i)) FROM orders LIMIT 99"
    assert client.check(query).requests <= FEW_REQUESTS


def test_nothing_with_effects_is_run_for_a_guess(client):
    calls = """CREATE TEMP SEQUENCE s; SELECT code_of(a), nextval('s') FROM orders
        WHERE nextval('s') > 0; SELECT currval('s')"""
    assert client.check(calls).requests <= FEW_REQUESTS
    client.db.run(block("x := (lookupjoin.get(NULL::counted, a)).v; EXIT WHEN i = 50;"))
    assert client.db.value("SELECT currval('asked')") == 50


def test_a_lookup_that_reloads_is_asked_for_each_key(client):
    load = client.check(loop("x := (lookupjoin.get(NULL::fresh, a)).code;"))
    assert load.keys >= ORDERS


def test_hidden_rows_give_no_keys(client):
    policy = """CREATE FUNCTION is_shown(int) RETURNS boolean STABLE LANGUAGE plpgsql AS
        'BEGIN RETURN $1 <= 50; END';
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY; GRANT SELECT ON orders TO guest;
        CREATE POLICY shown ON orders USING (is_shown(i)); SET LOCAL ROLE guest;"""
    assert client.check(f"{policy} SELECT code_of(a) FROM orders").rows <= 55


def test_memory_stays_within_the_limit_and_is_freed(client):
    held = """SELECT coalesce(sum(total_bytes), 0) FROM pg_backend_memory_contexts
        WHERE name IN ('lookupjoin', 'lookupjoin site', 'lookupjoin coming keys')"""
    client.db.set({"lookupjoin.memory_limit": "256kB"})
    client.db.run("BEGIN")
    client.meter.reset()
    client.db.run("SELECT code_of(n * 7 % 20011) FROM generate_series(1, 20000) n")
    assert client.meter.read(client.db).requests < 200
    assert 64 * 1024 < client.db.value(held) <= 256 * 1024
    client.db.run("COMMIT")
    assert client.db.value(held) == 0


def test_a_few_calls_are_left_to_postgresql(client):
    query = "SELECT code_of(a) FROM orders LIMIT 8"
    assert client.check(query) == client.measure(query, "off")[1]


def test_rights_are_checked_for_each_statement(client):
    steps = "IF i = 50 THEN SET LOCAL ROLE pg_monitor; END IF; x := kind_of(1);"
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        client.db.run(
            block(steps, "FOR i IN 1..60", "GRANT USAGE ON SCHEMA plain TO PUBLIC;")
        )


HIDDEN_CODE = """
CREATE TEMP SEQUENCE calls;
CREATE FUNCTION counts(anyelement) RETURNS boolean LANGUAGE plpgsql AS
    'BEGIN RETURN nextval(''calls'') > 0; END';
CREATE DOMAIN checked AS int CHECK (counts(VALUE));
CREATE DOMAIN numbered AS int CHECK (nextval('calls') > 0);
CREATE VIEW counting AS SELECT nextval('calls');
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE plpgsql {} AS
    'BEGIN RETURN nextval(''calls''); END';
CREATE CAST (mood AS json) WITH FUNCTION as_json(mood);
CREATE FUNCTION compare(int, int) RETURNS int LANGUAGE plpgsql AS
    'BEGIN RETURN btint4cmp($1, $2) + 0 * nextval(''calls''); END';
CREATE OPERATOR <<< (FUNCTION = int4lt, LEFTARG = int, RIGHTARG = int);
CREATE OPERATOR CLASS counting FOR TYPE int USING btree AS
    OPERATOR 1 <<<, OPERATOR 3 =, FUNCTION 1 compare(int, int);
CREATE FOREIGN TABLE checked_item (id checked) SERVER plain
    OPTIONS (schema_name 'remote', table_name 'item');"""


@pytest.mark.parametrize(
    "rows, options",
    [
        ("(array[o.i]::text::checked[])::text FROM orders o", ""),
        ("(('{' || o.i || '}')::numbered[])::text FROM orders o", ""),
        ("r.n FROM orders o, jsonb_to_record(to_jsonb(o)) r (n checked)", ""),
        ("table_to_xml('counting', o.i > 0, true, '') FROM orders o", ""),
        ("json_build_array(o.i, 'calm'::mood) FROM orders o", ""),
        ("json_build_array(o.i, 'calm'::mood) FROM orders o", "SECURITY DEFINER"),
        ("0 FROM orders o ORDER BY o.a USING <<<", ""),
        ("0 FROM (SELECT id::int FROM checked_item WHERE id < 99) o (a)", ""),
    ],
)
def test_code_that_no_plan_shows_is_not_run_for_a_guess(client, rows, options):
    steps = f"FOR a, x IN SELECT o.a, {rows} LOOP {BY_KEY} END LOOP;"
    if "xml" in rows:  # which a server may be built without
        steps = caught(steps)
    once = block(steps, "FOR n IN 1..1")
    client.check(f"{HIDDEN_CODE.format(options)} {once}; SELECT nextval('calls')")


def test_a_guess_sends_no_notice_and_runs_nothing_as_a_functions_owner(client):
    functions = """CREATE FUNCTION as_owner(k int) RETURNS text SECURITY DEFINER
            SET search_path = plain, public, pg_temp LANGUAGE sql AS 'SELECT code_of(k)';
        CREATE FUNCTION squares() RETURNS int[] IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            RAISE NOTICE '%', current_user;
            RETURN ARRAY(SELECT n * n FROM generate_series(1, 50) n); END $$;
        GRANT SELECT ON orders TO guest; SET LOCAL ROLE guest"""
    words = "plainto_tsquery('english', CASE o.i WHEN 99 THEN 'the' ELSE 'cat' END)"
    client.db.connection.notices = notices = []
    client.db.run(f"BEGIN; {functions}")
    client.db.run(block("x := as_owner(a);", "FOREACH a IN ARRAY squares()"))
    client.db.run(
        block("x := as_owner(a);", f"FOR a, x IN SELECT o.a, {words} FROM orders o")
    )
    assert len(notices) == 2 and "guest" in notices[0] and "stop words" in notices[1]


def test_a_costly_column_is_not_computed_far_ahead(client):
    costly = "length(regexp_replace(repeat(md5(o.i::text), 2000), '[a-c]+', 'x', 'g'))"
    head = f"FOR a, b IN SELECT o.a, {costly} FROM orders o"
    steps = f"{BY_KEY} i := i + 1; EXIT WHEN i = 12;"
    client.db.run("BEGIN")
    client.db.run(block(steps, head, "i := 0;"))
    scanned = client.db.value(
        "SELECT pg_stat_get_xact_tuples_returned('orders'::regclass)"
    )
    assert scanned < ORDERS / 2


def test_a_batch_waits_for_no_partition(client):
    steps = loop("SELECT id INTO x FROM parted WHERE id = a;")
    started = time.monotonic()
    load = client.measure(steps)[1]
    lifetimes = 1 + (time.monotonic() - started) // 0.2  # of a partitioned table's rows
    assert load.requests <= FEW_REQUESTS * lifetimes
    client.check(steps)
    client.check(f"LOCK high; {steps}")


def test_a_key_that_the_server_cannot_spell_fails_after_a_load(procedures_server, client):
    db = client.db
    db.run("CREATE DATABASE latin TEMPLATE template0 LOCALE 'C' ENCODING LATIN1")
    with procedures_server.connect("latin") as remote:
        remote.run(
            "CREATE TABLE t AS SELECT n::text AS code FROM generate_series(1, 50) n"
        )
        remote.run("ANALYZE t")
    client.meter.add_server("latin", "latin")
    lookup = (
        "x := CASE i WHEN 300 THEN '€' ELSE a::text END; PERFORM FROM t WHERE code = x;"
    )
    client.check(
        f"CREATE FOREIGN TABLE t (code text) SERVER latin; {loop(caught(lookup))}"
    )


@pytest.mark.parametrize(
    "lookup", ["x := code FROM idle WHERE id = a", "x := get(NULL::l, a)"]
)
@pytest.mark.parametrize("first_slow", [0, 220])
def test_the_remote_transaction_is_not_left_idle(client, lookup, first_slow):
    client.db.run("BEGIN; SET LOCAL search_path = public, lookupjoin")
    info = client.db.connection.info
    timeout = "-c idle_in_transaction_session_timeout=1s"
    client.db.add_server("idle", info.port, info.dbname, options=timeout)
    client.db.run(
        """CREATE FOREIGN TABLE idle (id int, code text) SERVER idle
            OPTIONS (schema_name 'remote', table_name 'item');
        SELECT create_lookup('l', key => 'id', source => 'idle', mode => 'cached')"""
    )
    slow = f"CONTINUE WHEN i < {first_slow}; PERFORM pg_sleep(0.01);"
    client.db.run(block(f"{lookup}; {slow} EXIT WHEN i = {first_slow} + 180;"))
    assert client.db.value("SELECT code FROM idle WHERE id = 1") == "c1"


@pytest.mark.parametrize(
    "rows",
    [
        """WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)
           SELECT n * n FROM r WHERE n <= 50""",
        """SELECT o.id * o.id FROM remote.item o WHERE o.id <= 50
           OR EXISTS (SELECT FROM remote.crowd c WHERE c.n + o.id < 0)""",
    ],
)
def test_a_guess_does_not_wait_for_a_row_that_may_never_come(client, rows):
    steps = f"{BY_KEY} i := i + 1; EXIT WHEN i = 20;"
    client.db.run(block(steps, f"FOR a IN {rows}", "i := 0;"))
    assert len(client.db.value("SHOW app.seen").split()) == 19


def test_a_slow_remote_query_is_not_run_again_for_a_few_keys(client):
    rows = "SELECT id * id FROM item WHERE id <= 20 OR md5(repeat(code, 2000)) = ''"
    assert client.check(loop(BY_KEY, f"FOR a IN {rows}")).rows < 50


def test_a_guess_assigns_no_transaction_id(client):
    head = (
        "FOR a, x IN SELECT o.a, CASE o.i WHEN 300 THEN txid_current() END FROM orders o"
    )
    steps = block(f"{BY_KEY} i := i + 1; EXIT WHEN i = 20;", head, "i := 0;")
    assert client.db.value(f"{steps}; SELECT txid_current_if_assigned()") is None


def test_a_guess_locks_no_table_again_after_a_commit(client):
    steps = f"""IF seen = '' THEN COMMIT; END IF; {BY_KEY}
        x := count(*) FROM pg_locks WHERE relation = 'orders'::regclass;"""
    client.db.run(
        block(steps, "FOREACH a IN ARRAY ARRAY(SELECT o.a FROM orders o LIMIT 99)")
    )
    assert client.db.value("SHOW app.seen") == " 0" * 99


def test_a_query_whose_transactions_are_short_is_left_to_postgresql(client):
    query = "SELECT code_of(a) FROM orders LIMIT 12"
    client.db.run(query)
    assert client.check(query) == client.measure(query, "off")[1]


def test_wide_rows_that_are_skipped_are_not_fetched(procedures_server):
    tables = """CREATE TABLE remote.wide AS SELECT n AS id,
            repeat('x', CASE WHEN n % 2 = 0 THEN 1000000 ELSE 1 END) AS doc
            FROM generate_series(1, 400) n;
        CREATE FOREIGN TABLE wide (id int, doc text) SERVER plain
            OPTIONS (schema_name 'remote')"""
    peak = r"SELECT substring(pg_read_file('/proc/self/status'), 'VmHWM:\s*(\d+)')::int"
    with procedures_server.connect() as db:
        with procedures_server.connect() as admin:
            admin.run(tables)
        db.run("SET lookupjoin.memory_limit = '256kB'; SELECT FROM wide LIMIT 1")
        before = db.value(peak)
        db.run(
            block("CONTINUE WHEN i % 2 = 0; SELECT doc INTO x FROM wide WHERE id = i;")
        )
        assert db.value(peak) - before < 20000 or sanitized(db)


@pytest.mark.parametrize(
    "relation, columns",
    [("kind", "since timestamptz"), ("item", "v checked"), ("noted", "v int")],
)
def test_a_lookup_is_not_read_early_if_that_could_show(client, relation, columns):
    source = f"""CREATE FOREIGN TABLE source (id int, {columns}) SERVER plain
            OPTIONS (schema_name 'remote', table_name '{relation}');
        SELECT lookupjoin.create_lookup('l', key => 'id', source => 'source',
                                        mode => 'cached'), nextval('calls');"""
    steps = """PERFORM set_config('timezone', 'EST+' || i % 9, true);
        x := lookupjoin.get(NULL::l, i); EXIT WHEN i = 30;"""
    seen = "current_setting('app.seen'), currval('calls'), count(*) FROM journal"
    client.check(f"{HIDDEN_CODE.format('')} {source} {block(steps)}; SELECT {seen}")


@pytest.mark.parametrize("lookup", [KIND, "x := lookupjoin.get(NULL::by_id, i);"])
@pytest.mark.parametrize("fetch", ["FETCH c INTO b", "PERFORM fetch_one(c)"])
def test_a_fetch_gets_the_savepoint_of_the_lookup_before_it(client, lookup, fetch):
    before = """INSERT INTO journal VALUES (7);
        CREATE FUNCTION fetch_one(c refcursor) RETURNS int LANGUAGE plpgsql AS
            'DECLARE n int; BEGIN FETCH c INTO n; RETURN n; END';
        OPEN c FOR SELECT id FROM item WHERE 1 / (id - 150) < 5; FETCH c INTO b;"""
    steps = caught(f"{lookup} {fetch};") + "EXIT WHEN x = '22012';"
    client.check(f"{block(steps, before=before)}; SELECT id FROM journal")


GET = "x := lookupjoin.get(NULL::by_id, i);"
OPEN = "OPEN c FOR SELECT id FROM item WHERE id <= 300;"
BAD_ROW = "FETCH c INTO b; IF b = 1 THEN RAISE 'no'; END IF; x := b;"


@pytest.mark.parametrize("lookup", [BY_KEY, GET])
@pytest.mark.parametrize(
    "steps",
    [
        caught(BAD_ROW),
        caught("{0}" + caught(BAD_ROW)),
        caught("FETCH c INTO b; {0}"),
    ],
    ids=["alone", "deeper", "first"],
)
def test_a_cursor_gets_no_savepoint_that_it_never_had(client, lookup, steps):
    warm = f"FOR i IN 1..60 LOOP a := i; {lookup} END LOOP; {OPEN}"
    steps = f"i := 50; {steps.format(lookup)}"
    client.check(loop(steps, "FOR n IN 1..300", warm))


def test_a_close_that_fails_loses_no_write(client):
    warm = f"FOR a IN 1..60 LOOP {BY_KEY} END LOOP; a := 50;"
    steps = caught(BY_KEY + BAD_ROW) + caught(f"{BY_KEY} CLOSE c;")
    before = f"INSERT INTO journal VALUES (7); {warm} {OPEN}"
    client.check(f"{block(steps, 'FOR n IN 1..1', before)}; SELECT id FROM journal")


def test_kept_rows_do_not_hide_an_aborted_remote_transaction(client):
    before = f"""OPEN c FOR SELECT id FROM item WHERE 1 / (id - 150) < 5; FETCH c INTO b;
        FOR a IN 1..60 LOOP {BY_KEY} END LOOP; a := 60;"""
    steps = caught("FOR n IN 1..200 LOOP FETCH c INTO b; END LOOP;") + BY_KEY
    with pytest.raises(psycopg2.errors.InFailedSqlTransaction):
        client.db.run(block(steps, "FOR i IN 1..1", before))


def test_a_loop_over_remote_rows_needs_no_savepoints(client):
    head = "FOR a IN SELECT n * n % 19997 FROM line WHERE n < 400"
    assert client.check(loop(caught(BY_KEY), head)).requests <= 2 * FEW_REQUESTS


def test_a_guessed_key_raises_no_remote_timeout(client):
    client.db.run("BEGIN; SET LOCAL search_path = public, lookupjoin")
    info = client.db.connection.info
    client.db.add_server(
        "hasty", info.port, info.dbname, options="-c statement_timeout=1s"
    )
    client.db.run(
        """CREATE FOREIGN TABLE hasty (id int) SERVER hasty
            OPTIONS (schema_name 'remote', table_name 'parted');
        SELECT create_lookup('l', key => 'id', source => 'hasty', mode => 'cached');
        LOCK high"""
    )
    client.db.run(block("x := has(NULL::l, n);", "FOR n IN 9981..9999"))
    assert client.db.value("SHOW app.seen") == " true" * 19


def test_a_table_that_is_never_read_may_be_locked(client):
    steps = "x := coalesce(code_of(a), (SELECT name FROM kind WHERE id = a));"
    client.check(f"LOCK remote.kind; {loop(steps)}")


def test_a_definition_that_keeps_changing_is_not_examined_each_time(client):
    client.check(loop(f"{KIND} ALTER FOREIGN TABLE kind ALTER name SET STATISTICS 9;"))


def test_a_policy_is_not_tested_for_a_functions_owner(client):
    policy = """CREATE FUNCTION as_owner(k int) RETURNS text SECURITY DEFINER
            LANGUAGE sql AS 'SELECT code_of(k)';
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY; GRANT SELECT ON orders TO guest;
        CREATE POLICY shown ON orders USING (i <= 50 OR current_user <> 'guest');
        SET LOCAL ROLE guest;"""
    assert client.check(policy + loop("x := as_owner(a);")).rows <= 55


# A request for one key goes by the index, which has another order than the table.
SKEWED = """CREATE TABLE remote.skewed AS SELECT n, n % 3 AS tie, n * 7919 % 997 AS z,
        CASE WHEN n <= 1000 THEN n % 200 ELSE 0 END AS k FROM generate_series(1, 20000) n;
    CREATE INDEX ON remote.skewed (k, z); ANALYZE remote.skewed;
    CREATE FOREIGN TABLE plain.skewed (n int, tie int, z int, k int) SERVER plain
        OPTIONS (schema_name 'remote')"""


@pytest.fixture(scope="module")
def skewed(procedures_server):
    with procedures_server.connect() as admin:
        admin.run(SKEWED)


@pytest.mark.parametrize(
    "lookup",
    [
        "SELECT n INTO x FROM skewed WHERE k = i;",
        "SELECT n INTO x FROM skewed WHERE k = i LIMIT 1;",
        "SELECT n INTO x FROM skewed WHERE k = i LIMIT 1 OFFSET 2;",
        "SELECT n INTO x FROM skewed WHERE k = i ORDER BY tie LIMIT 1;",
        "SELECT n INTO x FROM skewed WHERE k = i ORDER BY greatest(tie, 0);",
        "SELECT n INTO x FROM skewed WHERE k = i AND greatest(n, 0) > 200;",
        "SELECT sum(n) INTO x FROM (SELECT n FROM skewed WHERE k = i LIMIT 2) s;",
        "SELECT (array_agg(n))[1] INTO x FROM skewed WHERE k = i;",
        "SELECT (array_agg(greatest(n, 0)))[1] INTO x FROM skewed WHERE k = i;",
        "FOR x IN SELECT n FROM skewed WHERE k = i LOOP EXIT; END LOOP;",
    ],
)
def test_the_first_of_several_rows_is_the_one_that_stock_gets(client, skewed, lookup):
    load = client.check(loop(f"i := 1 + n0 % 150; {lookup}", "FOR n0 IN 1..450"))
    assert load.requests < 200, load


@pytest.mark.parametrize(
    "lookup",
    [
        "SELECT n INTO x FROM skewed WHERE k = i ORDER BY n LIMIT 1;",
        "SELECT n INTO x FROM skewed WHERE k = i ORDER BY greatest(tie, 0), n LIMIT 1;",
        "SELECT sum(greatest(n, 0)) INTO x FROM skewed WHERE k = i;",
        "x := EXISTS (SELECT FROM skewed WHERE k = i AND greatest(n, 0) > 900);",
        "FOR x IN SELECT n FROM skewed WHERE k = i ORDER BY n LOOP EXIT; END LOOP;",
    ],
)
def test_several_rows_are_batched_if_their_order_cannot_differ(client, skewed, lookup):
    load = client.check(loop(lookup, "FOR i IN 1..199"))
    assert load.requests <= FEW_REQUESTS, load


SHIFTING = """DROP SCHEMA IF EXISTS shifting CASCADE; CREATE SCHEMA shifting;
    SET LOCAL search_path = shifting;
    CREATE TABLE r (id int, v int) {};
    CREATE TABLE late AS SELECT n AS id, n AS v FROM generate_series(30, 99) n;
    INSERT INTO r SELECT n, n FROM generate_series(1, 29) n;
    CREATE FOREIGN TABLE f (id int, v int) SERVER plain OPTIONS (table_name 'r');
    ALTER FOREIGN TABLE f OPTIONS (schema_name 'shifting');
    GRANT USAGE ON SCHEMA shifting TO guest; GRANT SELECT ON r, late, f TO guest"""
PARTED = "PARTITION BY RANGE (id); CREATE TABLE early PARTITION OF r"
PARTED += " FOR VALUES FROM (0) TO (30)"
SUM = """DO $$ DECLARE total int := 0; BEGIN FOR i IN 1..60 LOOP
        total := total + coalesce((SELECT v FROM shifting.f WHERE id = i), 0); END LOOP;
    PERFORM set_config('app.seen', total::text, false); END $$; SHOW app.seen"""
ALL_OF_IT = str(sum(range(61)))


@pytest.mark.parametrize(
    "kind, command",
    [
        (PARTED, "ALTER TABLE r ATTACH PARTITION late FOR VALUES FROM (30) TO (100)"),
        ("", "ALTER TABLE late INHERIT r"),
    ],
    ids=["attach", "inherit"],
)
def test_a_part_that_another_session_adds_is_seen(client, kind, command):
    other = client.meter.admin
    other.run(SHIFTING.format(kind))
    client.db.run("BEGIN")
    assert client.db.value(SUM) == str(sum(range(30)))
    other.run(f"SET LOCAL search_path = shifting; {command}")
    assert client.db.value(SUM) == ALL_OF_IT


def test_a_right_that_another_session_revokes_is_lost(client):
    client.meter.admin.run(SHIFTING.format(""))
    client.db.run(f"BEGIN; SET LOCAL ROLE guest; {SUM}")
    client.meter.admin.run("REVOKE SELECT ON shifting.r FROM guest")
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        client.db.run(SUM)


def test_a_revoke_is_met_within_one_statement(client):
    """The right comes through a role, so that the table's own entry stays as it is."""
    client.meter.admin.run(
        f"""{SHIFTING.format("")}; REVOKE SELECT ON r FROM guest;
        CREATE ROLE reader ROLE guest; GRANT SELECT ON r TO reader"""
    )
    info = client.db.connection.info
    other = f"host={info.host} port={info.port} dbname={info.dbname} user={info.user}"
    steps = f"""IF i = 40 THEN RESET ROLE;
            PERFORM dblink_exec('{other}', 'REVOKE reader FROM guest');
            SET LOCAL ROLE guest; PERFORM pg_sleep(0.25); END IF;
        {caught("SELECT v INTO x FROM shifting.f WHERE id = 1;")}"""
    client.db.run(block(steps, "FOR i IN 1..50", "SET LOCAL ROLE guest;"))
    assert client.db.value("SHOW app.seen") == " 1" * 39 + " 42501" * 11


def test_a_table_may_be_replaced_once_a_rollback_has_unlocked_it(client):
    other = client.meter.admin
    other.run(SHIFTING.format(""))
    client.db.run(f"BEGIN; SELECT code_of(1); SAVEPOINT s; {SUM}; ROLLBACK TO s")
    other.run(
        """SET LOCAL search_path = shifting; ALTER TABLE r RENAME TO old;
        CREATE SEQUENCE s;
        CREATE VIEW r AS SELECT id, nextval('s')::int AS v FROM remote.item"""
    )
    assert client.db.value(SUM) == ALL_OF_IT
    assert client.db.value(SUM) == str(sum(range(61, 121)))


def test_a_refused_catalog_query_is_no_error(client):
    function = "EXECUTE ON FUNCTION unnest(anyarray)"
    client.meter.admin.run(f"REVOKE {function} FROM PUBLIC")
    try:
        client.check(f"SET LOCAL ROLE guest; {loop(BY_KEY, 'FOR a IN 1..200')}")
    finally:
        client.meter.admin.run(f"GRANT {function} TO PUBLIC")


@pytest.mark.parametrize("level", ["INFO", "NOTICE", "WARNING"])
@pytest.mark.parametrize("turns, expected", [(76, 0), (120, 1)])
def test_only_a_key_that_is_reached_raises_its_notice(client, level, turns, expected):
    client.db.run(
        f"""BEGIN; CREATE FUNCTION loud(ids int[]) RETURNS TABLE (id int)
            STABLE LANGUAGE plpgsql AS $$ BEGIN
            IF 77 = ANY (ids) THEN RAISE {level} 'no 77'; END IF;
            RETURN QUERY SELECT unnest(ids); END $$;
        SELECT lookupjoin.create_lookup('l', key => 'id', batched => true,
                                        query => 'SELECT * FROM loud($1)')"""
    )
    client.db.connection.notices = notices = []
    client.db.run(block("x := lookupjoin.has(NULL::l, i);", f"FOR i IN 1..{turns}"))
    assert client.db.value("SHOW app.seen") == " true" * turns
    assert len(notices) == expected
    requests = "SELECT requests FROM lookupjoin.stats WHERE lookup::text = 'l'"
    assert client.db.value(requests) < turns


def test_a_heavy_key_that_is_never_reached_is_given_up(client):
    """For key 101, each of these would take minutes."""
    costly = "factorial(id / 101 * 9000 + n % 2) > 0"
    client.meter.admin.run(
        f"""CREATE TABLE remote.heavy AS SELECT least(n, 101) AS id, n
            FROM generate_series(1, 100000) n;
        CREATE INDEX ON remote.heavy (id); ANALYZE remote.heavy;
        CREATE FOREIGN TABLE plain.heavy (id int, n int) SERVER plain
            OPTIONS (schema_name 'remote');
        SELECT lookupjoin.create_lookup('heavy_ids', key => 'id', mode => 'cached',
            query => 'SELECT id FROM plain.heavy WHERE {costly}')"""
    )
    for lookup in (
        f"SELECT count(*) INTO x FROM heavy WHERE id = i AND {costly};",
        "x := lookupjoin.has(NULL::heavy_ids, i)::int;",
    ):
        client.db.run(block(lookup, "FOR i IN 1..100"))
        assert client.db.value("SHOW app.seen") == " 1" * 100


def test_a_batch_leaves_no_timeout_behind(client):
    client.meter.admin.run(
        """CREATE VIEW remote.timeouts AS SELECT current_setting('lock_timeout') AS a,
            current_setting('statement_timeout') AS b;
        CREATE FOREIGN TABLE plain.timeouts (a text, b text) SERVER plain
            OPTIONS (schema_name 'remote')"""
    )
    steps = block(f"{BY_KEY} x := lookupjoin.get(NULL::by_id, a);")
    assert client.db.run(f"{steps}; TABLE timeouts") == [("0", "0")]


@pytest.mark.parametrize(
    "value", ["repeat('x', CASE o.i WHEN 100 THEN 100000000 ELSE 1 END)", "doc || 'x'"]
)
def test_a_look_ahead_computes_no_large_value(procedures_server, value):
    peak = r"SELECT substring(pg_read_file('/proc/self/status'), 'VmHWM:\s*(\d+)')::int"
    with procedures_server.connect() as admin:
        admin.run(
            """CREATE TABLE IF NOT EXISTS documents AS SELECT i, a,
            repeat('x', CASE i WHEN 100 THEN 50000000 ELSE 1 END) AS doc FROM orders"""
        )
    with procedures_server.connect() as db:
        db.run("SET lookupjoin.memory_limit = '1MB'; SET search_path = plain, public")
        db.run("SET client_min_messages = debug2; SELECT code_of(1)")
        before = db.value(peak)
        db.connection.notices = notices = []
        head = f"FOR i, a, x IN SELECT o.i, o.a, {value} FROM documents o"
        db.run(block(f"{BY_KEY} EXIT WHEN i = 45;", head))
        assert any("keys were guessed" in notice for notice in notices)
        assert db.value(peak) - before < 20000 or sanitized(db)


def test_a_new_key_of_a_lookup_shows_the_write_of_a_view(client):
    lookup = """SELECT lookupjoin.create_lookup('l', key => 'id', source => 'kind',
                                                mode => 'cached');"""
    steps = """IF i % 20 = 0 THEN PERFORM id FROM bumped; END IF;
        x := (lookupjoin.get(NULL::l, i)).name || (lookupjoin.get(NULL::l, 1)).name;"""
    assert client.check(lookup + loop(steps, "FOR i IN 1..49")).requests < 45


def test_a_repeated_probe_pays_for_no_guess(client):
    probe = "x := lookupjoin.has(NULL::by_id, a);"
    client.check(
        loop(probe + caught(f"{probe} INSERT INTO journal VALUES (1); RAISE 'no';"))
    )


def test_a_partition_that_a_batch_has_read_stays_locked(client):
    steps = block("SELECT id INTO x FROM parted WHERE id = a;", "FOR a IN 9980..10010")
    client.db.run(f"BEGIN; {steps}")
    with pytest.raises(psycopg2.errors.LockNotAvailable):
        client.meter.admin.run("SELECT 1; LOCK high NOWAIT")


def test_a_slow_loop_makes_the_requests_of_a_quick_one(client):
    def count(seconds):
        steps = f"IF i % 100 = 50 THEN PERFORM pg_sleep({seconds}); END IF;"
        return client.measure(loop(steps + caught(BY_KEY)))[1].requests

    count(0)
    assert count(0.21) == count(0)
    assert RECHECK in client.meter.log.read_text()


@pytest.mark.parametrize(
    "condition",
    [
        "make_date(2020, b, 1) > make_date(2000, 1, v + 1)",
        "v < round(1000.0 / (13 - b))",
        "code ~ x",
    ],
)
def test_a_key_without_a_row_raises_the_error_of_its_values(client, condition):
    rows = """FOR a, b, x IN SELECT CASE n % 50 WHEN 0 THEN -n ELSE n END,
        CASE n % 50 WHEN 0 THEN 13 ELSE 1 END, CASE n % 50 WHEN 0 THEN '(' ELSE 'c' END
        FROM generate_series(1, 200) n"""
    steps = caught(f"SELECT code INTO x FROM item WHERE id = a AND {condition};")
    client.check(f"SET LOCAL plan_cache_mode = force_generic_plan; {loop(steps, rows)}")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TYPE live.mood RENAME VALUE 'old' TO 'new'",
        "ALTER SCHEMA live RENAME TO former; ALTER SCHEMA stage RENAME TO live",
    ],
    ids=["label", "schema"],
)
def test_a_name_that_another_session_changes_is_seen(client, change):
    client.meter.admin.run(
        """DROP SCHEMA IF EXISTS live, stage, former CASCADE;
        CREATE SCHEMA live; CREATE SCHEMA stage; CREATE TYPE live.mood AS ENUM ('old');
        CREATE TABLE live.r AS SELECT id, 'old'::live.mood AS v FROM remote.kind;
        CREATE TABLE stage.r AS SELECT id, 'new' AS v FROM remote.kind;
        CREATE FOREIGN TABLE IF NOT EXISTS plain.r (id int, v text) SERVER plain
            OPTIONS (schema_name 'live')"""
    )
    steps = loop("SELECT v INTO x FROM r WHERE id = i;", "FOR i IN 1..49")
    assert client.db.value(f"BEGIN; {steps}") == " old" * 49
    client.meter.admin.run(change)
    assert client.db.value(steps) == " new" * 49


def declare(source, more=""):
    return f"""SELECT lookupjoin.create_lookup('l', key => 'id', mode => 'cached',
        query => $q${source}$q$ {more});"""


SOME_PROBES = "FOR n IN 1..20 LOOP PERFORM lookupjoin.get(NULL::l, n); END LOOP;"


@pytest.mark.parametrize(
    "before",
    [
        caught(f"PERFORM id FROM bumped; {SOME_PROBES} RAISE 'no';"),
        f"{SOME_PROBES} ANALYZE bumped;",
    ],
    ids=["rollback", "analyze"],
)
def test_a_guessed_key_does_not_outlast_a_change_by_a_view(client, before):
    steps = loop("x := lookupjoin.get(NULL::l, i);", "FOR i IN 21..22", before)
    client.check(declare("SELECT id, name FROM plain.kind") + steps)


def test_a_guessed_key_does_not_outlast_the_transaction(client):
    db, other = client.db, client.meter.admin
    other.run(SHIFTING.format(""))
    db.run(declare("TABLE shifting.f", ", lifetime => 'session'"))
    try:
        db.run(f"DO $$ BEGIN {SOME_PROBES} END $$")
        other.run("UPDATE shifting.r SET v = 0")
        probes = "SELECT (lookupjoin.get(NULL::l, 20)).v, (lookupjoin.get(NULL::l, 21)).v"
        assert db.run(probes) == [(20, 0)]
    finally:
        db.run("DROP FOREIGN TABLE l")


DOUBTFUL_SOURCES = """CREATE TABLE parent (id int, v int) PARTITION BY LIST (id);
    CREATE FOREIGN TABLE child PARTITION OF parent DEFAULT SERVER plain
        OPTIONS (schema_name 'remote', table_name 'noted');
    CREATE FUNCTION noted_for(int) RETURNS int STABLE LANGUAGE sql AS
        'SELECT v FROM plain.noted WHERE id = $1';
    CREATE FOREIGN TABLE arrays (id int, code text[]) SERVER plain
        OPTIONS (schema_name 'remote', table_name 'braces');
    CREATE SEQUENCE level;"""


@pytest.mark.parametrize(
    "source",
    [
        "TABLE plain.item",
        "TABLE plain.parent",
        "SELECT id, plain.noted_for(id) FROM plain.item",
        "SELECT id, id::plain.checked AS v FROM plain.item",
        "SELECT id, quote_ident(code) FROM plain.item",
        "SELECT id, (SELECT last_value FROM plain.level) FROM plain.item",
        "SELECT id, (SELECT max(a) FROM public.orders) FROM plain.item",
        "TABLE plain.arrays",
    ],
)
def test_keys_are_guessed_only_for_a_harmless_source(client, source):
    client.meter.admin.run(
        "CREATE TABLE IF NOT EXISTS remote.braces AS SELECT 1 AS id, '{NULL}' AS code"
    )
    client.db.run(f"BEGIN; {HIDDEN_CODE.format('')} {DOUBTFUL_SOURCES} {declare(source)}")
    client.db.connection.notices = notices = []
    client.db.run(f"SET client_min_messages = debug2; DO $$ BEGIN {SOME_PROBES} END $$")
    is_guessed = any("keys were guessed" in notice for notice in notices)
    assert is_guessed == (source == "TABLE plain.item")


@pytest.mark.parametrize("which", ["first", "last"])
def test_a_lookup_picks_the_duplicate_that_it_always_did(client, skewed, which):
    lookup = declare(
        "SELECT k AS id, n FROM plain.skewed", f", on_duplicate => '{which}'"
    )
    client.check(lookup + loop("x := lookupjoin.get(NULL::l, i);", "FOR i IN 1..199"))


@pytest.mark.parametrize(
    "lookup",
    [
        "x := EXISTS (SELECT FROM skewed WHERE k = i AND 9 / greatest(n / 200) > 0);",
        "SELECT max(nextval('s') * n) INTO x FROM skewed WHERE k = i;",
        """SELECT n INTO x FROM skewed WHERE k = i AND nextval('s') % 5 = 0
            ORDER BY greatest(tie, 0), n;""",
    ],
)
def test_a_local_expression_meets_the_rows_in_their_own_order(client, skewed, lookup):
    client.check("CREATE SEQUENCE s;" + loop(caught(lookup), "FOR i IN 1..199"))


def test_batches_end_if_their_keys_are_asked_for_again(client, skewed):
    lookup = "SELECT n INTO x FROM skewed WHERE k = i LIMIT 1;"
    assert client.check(loop(lookup, "FOR i IN 1..199")).rows < 199 + 40


def test_a_server_with_its_own_cursor_tuple_fraction_gives_its_own_first_row(client):
    client.meter.admin.run(
        """CREATE TABLE remote.scattered AS SELECT n % 400 AS k, n * 7919 % 24001 AS z, n,
            repeat('x', 100) AS pad FROM generate_series(1, 12000) n;
        CREATE INDEX ON remote.scattered (k, z); ANALYZE remote.scattered"""
    )
    client.meter.add_server("tuned", settings="-c cursor_tuple_fraction=1")
    table = """CREATE FOREIGN TABLE scattered (k int, n int) SERVER tuned
        OPTIONS (schema_name 'remote');"""
    steps = "SELECT n INTO x FROM scattered WHERE k = i;"
    client.check(table + loop(steps, "FOR i IN 1..60"))


def test_no_rows_are_kept_for_a_server_that_is_soon_tired_of_waiting(client):
    client.meter.add_server(
        "tired", settings="-c idle_in_transaction_session_timeout=999"
    )
    client.db.run(
        """BEGIN; CREATE FOREIGN TABLE tired (id int) SERVER tired
            OPTIONS (schema_name 'remote', table_name 'item')"""
    )
    client.meter.reset()
    client.db.run(block("SELECT id INTO x FROM tired WHERE id = i;", "FOR i IN 1..99"))
    assert client.meter.read(client.db).requests >= 99


def test_a_large_parameter_is_left_to_postgresql(client):
    steps = "PERFORM FROM item WHERE id = i AND code <> x;"
    client.db.connection.notices = notices = []
    client.db.set({"client_min_messages": "debug2"})
    client.db.run(block(steps, "FOR i IN 1..60", "x := repeat('y', 10000);"))
    assert not any("lookup batch ran" in notice for notice in notices)


def test_the_error_of_a_guessed_key_is_not_shown(client):
    client.db.connection.notices = notices = []
    client.db.set({"client_min_messages": "debug1"})
    day = "make_date(2000, id / 70 * 12 + 1, 1)"
    steps = f"PERFORM FROM item WHERE id = i AND {day} > '1999-01-01';"
    client.db.run(block(steps, "FOR i IN 1..65"))
    assert {n for n in notices if "batch" in n} == {"DEBUG:  lookup batch failed\n"}


@pytest.mark.parametrize(
    "head, first",
    [
        (EACH_ORDER, "COMMIT;"),
        ("FOREACH a IN ARRAY ARRAY(SELECT o.a FROM orders o)", ""),
    ],
)
def test_rows_of_unknown_origin_give_no_keys_to_a_functions_owner(client, head, first):
    client.db.run(
        """CREATE FUNCTION pg_temp.as_owner(k int) RETURNS text SECURITY DEFINER
            LANGUAGE sql AS 'SELECT code_of(k)'"""
    )
    steps = f"""IF seen = '' THEN {first} END IF; x := pg_temp.as_owner(a);
        EXIT WHEN length(seen) > 300;"""
    client.meter.reset()
    client.db.run(block(steps, head))
    turns = len(client.db.value("SHOW app.seen").split())
    assert client.meter.read(client.db).rows <= turns + 5


def test_a_lookup_whose_transactions_are_short_is_left_alone(client):
    steps = loop(GET, "FOR i IN 1..12")
    client.db.run(steps)
    assert client.check(steps).keys == 12


def test_a_source_is_judged_again_after_a_commit(client):
    other, info = client.meter.admin, client.db.connection.info
    other.run(f"{SHIFTING.format('')}; CREATE SEQUENCE s")
    address = f"host={info.host} port={info.port} dbname={info.dbname} user={info.user}"
    swap = """ALTER TABLE shifting.r RENAME TO old; CREATE VIEW shifting.r AS
        SELECT id, nextval('shifting.s')::int AS v FROM remote.kind WHERE id = 1"""
    steps = f"""IF i = 60 THEN COMMIT; PERFORM dblink_exec('{address}', $s${swap}$s$);
        RAISE DEBUG 'swapped'; END IF; x := lookupjoin.has(NULL::l, i);"""
    client.db.run(f"{declare('TABLE shifting.f')} SET client_min_messages = debug2")
    client.db.connection.notices = notices = []
    try:
        client.db.run(block(steps, "FOR i IN 1..100"))
    finally:
        client.db.run("DROP FOREIGN TABLE l")
    before, after = "".join(notices).split("DEBUG:  swapped")
    assert "keys were guessed" in before and "keys were guessed" not in after
