"""Random stored programs, which look keys up a row at a time, and their tables.

A program is a driver, such as a loop or a trigger, around some steps.  A step has the
row's keys in `a`, `b` and `t` and the turn in `i`, and adds what it has seen to `seen`.
Each lookup has one answer whatever the plan, so that text must be just as stock has it.
"""

import random

from .case import Case

OUTSIDE_TRANSACTION = "/* commits */"
ORDERS = 60

# `guest` has a user mapping of its own, for a remote user who may only read.
ROLES = """
CREATE ROLE guest LOGIN;
GRANT SET ON PARAMETER pg_stat_statements.track, log_statement, log_min_messages TO guest;
CREATE USER MAPPING FOR guest SERVER loopback0
  OPTIONS (user 'guest', password_required 'false');
CREATE DOMAIN small AS int CHECK (VALUE <> 6);
"""
ITEM = "id int, code text, kind int, v int, at timestamp, note text"
REMOTE = """
CREATE TABLE r_line AS SELECT id AS item, n, (id * n) % 11 AS qty
  FROM r_item, generate_series(1, CASE id WHEN 7 THEN 120 ELSE id % 4 END) n;
CREATE TABLE r_secret AS SELECT id, v FROM r_item;
ALTER TABLE r_secret ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON r_secret USING (id % 2 = 1);
CREATE TABLE r_journal (id int);
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS
  'UPDATE round.r_item SET v = v + 1 WHERE id % 3 = 0; SELECT 1';
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN PERFORM round.bump(); RETURN NEW; END';
CREATE TRIGGER pass_on BEFORE INSERT ON r_journal FOR EACH ROW EXECUTE FUNCTION pass_on();
CREATE VIEW r_bumped AS SELECT bump() AS id;
CREATE VIEW r_inverse AS SELECT id, 60 / v AS v FROM r_item;
CREATE TABLE r_log (id int)"""
# PL/pgSQL never frees a function that is gone, so the programs replace these last three.
LOCAL = """
CREATE TABLE sink (LIKE orders, seen text);
CREATE TABLE routed (id int) PARTITION BY LIST (id);
CREATE TABLE routed_here PARTITION OF routed DEFAULT;
CREATE FOREIGN TABLE routed_there PARTITION OF routed FOR VALUES IN (1)
  SERVER loopback0 OPTIONS (table_name 'r_journal');
CREATE FUNCTION name_of(k bigint) RETURNS text STABLE LANGUAGE sql AS
  'SELECT code || v FROM item WHERE id = k';
CREATE FUNCTION as_owner(k int) RETURNS int SECURITY DEFINER LANGUAGE plpgsql AS
  'BEGIN RETURN (SELECT v FROM item WHERE id = k); END';
SELECT lookupjoin.create_lookup('by_id', key => 'id', source => 'item', mode => 'cached');
SELECT lookupjoin.create_lookup('by_code', key => 'code', source => 'item');
SELECT lookupjoin.create_lookup('risky', key => 'id', mode => 'cached',
                                query => 'SELECT id, 60 / v AS v FROM item');
SELECT lookupjoin.create_lookup('lines', key => 'item', source => 'line',
                                mode => 'cached', on_duplicate => 'all', order_by => 'n');
GRANT ALL ON SCHEMA round TO PUBLIC;
GRANT ALL ON ALL TABLES IN SCHEMA round TO PUBLIC;
REVOKE ALL ON r_item, r_line, r_journal, r_log FROM PUBLIC;
GRANT SELECT ON r_item, r_line TO guest;
ALTER TABLE sink OWNER TO pg_monitor;
SET ROLE pg_monitor;
CREATE FUNCTION steps(i int, a int, b int, t text) RETURNS text RETURN '';
CREATE FUNCTION outer_steps(i int, a int, b int, t text) RETURNS text RETURN '';
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
RESET ROLE"""


class ProgramSchema:
    """The tables of one round, and the script that makes them."""

    def __init__(self, seed, session):
        self.random = random.Random(seed)
        self.script = ["DROP SCHEMA IF EXISTS round CASCADE", "CREATE SCHEMA round"]
        self.script += [session, *self._remote(), *self._foreign(), self._orders(), LOCAL]
        if self.random.random() < 0.7:
            self.script.append("ANALYZE orders, r_item, r_line")

    def _remote(self):
        rows = self.random.choice([20, 60, 60, 300])
        self.is_partitioned = self.random.random() < 0.25
        if self.is_partitioned:
            yield f"CREATE TABLE r_item ({ITEM}) PARTITION BY RANGE (id)"
            yield "CREATE TABLE r_low PARTITION OF r_item FOR VALUES FROM (0) TO (15)"
            yield "CREATE TABLE r_high PARTITION OF r_item DEFAULT"
        else:
            yield f"CREATE TABLE r_item ({ITEM})"
        yield f"""INSERT INTO r_item SELECT n, 'c''' || n, nullif(n * 7 % 23, 3), n % 13,
            timestamp '2024-01-01' + n * interval '7 hours',
            CASE WHEN n % 17 = 0 THEN repeat(md5(n::text), 40) END
            FROM generate_series(1, {rows}) n WHERE n % 9 <> 0"""
        yield REMOTE
        for columns in "r_item (id)", "r_item (code)", "r_line (item, n)":
            if self.random.random() < 0.8:
                yield f"CREATE INDEX ON {columns}"

    def _foreign(self):
        item = ITEM.replace("id int", f"id {self.random.choice(['int', 'bigint'])}")
        item = item.replace(
            "code text", f"code {self.random.choice(['text', 'varchar'])}"
        )
        self.fetch_size = self.random.choice([100, 100, 100, 2])
        for name, columns, relation, server in [
            ("item", item, "r_item", 0),
            ("zoned", "id int, v small, at timestamptz", "r_item", 0),
            ("far_item", item, "r_item", 1),
            ("line", "item int, n int, qty int", "r_line", 0),
            ("secret", "id int, v int", "r_secret", 0),
            ("inverse", "id int, v int", "r_inverse", 0),
            *((name, "id int", f"r_{name}", 0) for name in ("journal", "bumped", "log")),
        ]:
            yield f"""CREATE FOREIGN TABLE {name} ({columns}) SERVER loopback{server}
                OPTIONS (table_name '{relation}', fetch_size '{self.fetch_size}')"""

    def _orders(self):
        def keys():
            most = self.random.choice([6, 25, 70, 400])
            drawn = [self.random.randint(-1, most) for _ in range(ORDERS)]
            drawn = sorted(drawn) if self.random.random() < 0.2 else drawn
            return [key if self.random.random() > 0.04 else "NULL" for key in drawn]

        rows = (f"({n + 1}, {a}, {b})" for n, (a, b) in enumerate(zip(keys(), keys())))
        return f"""CREATE TABLE orders AS SELECT *, 'c''' || a AS t
            FROM (VALUES {", ".join(rows)}) v (i, a, b)"""

    def describe(self, _):
        return f"see the script; fetch_size is {self.fetch_size}"


# Each gives one text.  {k} is an integer key.
LOOKUPS = [
    "SELECT code || v FROM item WHERE id = {k}",
    "SELECT v FROM item WHERE code = t",
    "SELECT md5(item::text) FROM item WHERE {k} = id",
    "SELECT EXISTS (SELECT FROM line WHERE item = {k} AND qty > 2)",
    "SELECT count(*) || ' ' || coalesce(sum(qty), -1) FROM line WHERE item = {k}",
    "SELECT n FROM line WHERE item = {k} ORDER BY n DESC LIMIT 1",
    "SELECT n FROM line WHERE item = a AND n <= b ORDER BY n DESC LIMIT 1",
    "SELECT qty FROM line WHERE item = {k} AND n = 1 + i % 2",
    "SELECT string_agg(qty::text, '' ORDER BY n) FROM line WHERE item = {k}",
    "SELECT max(id) FROM item WHERE id = a OR id = b",
    "SELECT max(v) FROM item WHERE id = ANY (ARRAY[a, b])",
    "SELECT sum(qty + v) FROM item JOIN line ON item = id WHERE id = {k}",
    "SELECT sum(qty) FROM line WHERE item = (SELECT kind FROM item WHERE id = {k})",
    "SELECT sum(v) FROM item",
    "SELECT v FROM far_item WHERE id = {k}",
    "SELECT v FROM secret WHERE id = {k}",
    "SELECT at FROM zoned WHERE id = {k}",
    "SELECT name_of({k})",
    "SELECT as_owner({k})",
]
PROBES = [
    "SELECT (lookupjoin.get(NULL::by_id, {k})).v",
    "SELECT lookupjoin.has(NULL::by_code, t)",
    "SELECT lookupjoin.match_count(NULL::lines, {k})",
]
FIRST_PROBE = "SELECT (lookupjoin.get(NULL::by_id, i)).v"  # no two turns have one key
FAILING_LOOKUPS = [
    "SELECT v FROM zoned WHERE id = {k}",
    "SELECT v FROM item WHERE id = {k} AND 60 / v > 4 AND id + 0 * v = {k}",
    "SELECT v FROM item WHERE id = 60 / (a - 4)",
    "SELECT v FROM inverse WHERE id = {k}",
    "SELECT (SELECT qty FROM line WHERE item = {k})",
    "SELECT v FROM item WHERE id = {k} FOR UPDATE",
]
FAILING_PROBE = "SELECT (lookupjoin.get(NULL::risky, {k})).v"
KEYS = ["a", "a", "a", "b", "i", "a % 5", "a + 1"]
WRITES = [
    "UPDATE item SET v = v + 1 WHERE id % 2 = i % 2",
    "DELETE FROM line WHERE item % 4 = i % 4",
    "INSERT INTO line SELECT n, 1000 + i, 5 FROM generate_series(1, 9) n",
    "INSERT INTO journal VALUES (i)",
    "INSERT INTO routed VALUES (i % 2)",
    "WITH w AS (INSERT INTO journal VALUES (i)) SELECT name_of(a) INTO x",
]
# postgres_fdw would change a row in each partition that has that ctid.
WRITES_BY_CTID = [
    "UPDATE item SET v = i, note = clock_timestamp()::text IS NULL WHERE id <= 12",
    "UPDATE item SET note = name_of(id + 1) WHERE id = 2",
]
HIDDEN_WRITE = "PERFORM id FROM bumped"
HARMLESS_WRITES = ["INSERT INTO log VALUES (i)", "INSERT INTO routed VALUES (0)"]
CHANGES = [
    "PERFORM set_config('role', (ARRAY['guest', 'pg_monitor'])[1 + i % 2], true)",
    "PERFORM set_config('timezone', 'EST+' || i % 9, true)",
    "PERFORM set_config('DateStyle', (ARRAY['German', 'ISO'])[1 + i % 2], true)",
    "PERFORM set_config('lookupjoin.batch_size', (2 + i % 2 * 999)::text, true)",
]
SETTINGS = [
    (4, ["plan_cache_mode = force_custom_plan", "plan_cache_mode = force_generic_plan"]),
    (6, ["lookupjoin.memory_limit = '64kB'", "lookupjoin.memory_limit = '200kB'"]),
    (8, ["lookupjoin.batch_size = 3", "lookupjoin.batch_size = 1"]),
]
# Each has the rows of `orders` up to some turn, in one order.
ROWS = [
    "SELECT i, a, b, t FROM orders WHERE i <= {}",
    "SELECT i, a, b, t FROM orders ORDER BY b, i LIMIT {}",
    "SELECT i, a, b, t FROM orders WHERE i <= (SELECT max(i) - 60 + {} FROM orders)",
    "SELECT i, a, b, t FROM orders WHERE volatile_same(i) <= {}",
    "SELECT i, o.a, p.b, o.t FROM orders o JOIN orders p USING (i) ORDER BY i LIMIT {}",
    "WITH o AS MATERIALIZED (TABLE orders) SELECT * FROM o WHERE i <= {}",
    "SELECT id::int i, kind a, v b, code::text t FROM item WHERE id <= {} ORDER BY id",
]
VARIABLES = "#variable_conflict use_column\nDECLARE x text; r record; seen text := '';"
SHOW = "SELECT current_setting('app.seen')"


class ProgramGenerator:
    def __init__(self, schema, dice):
        self.dice = dice
        self.lookups, self.failing = LOOKUPS, FAILING_LOOKUPS
        self.writes = (
            WRITES + HARMLESS_WRITES + WRITES_BY_CTID * (not schema.is_partitioned)
        )
        # A named lookup hears of no write that a view makes, and may keep its rows.  So
        # beside one, it is asked only for new keys.
        self.first_lookups = None
        if dice.one_in(3):
            self.lookups, self.failing = LOOKUPS + PROBES * 4, [
                *self.failing,
                FAILING_PROBE,
            ]
        else:
            self.writes = [*self.writes, HIDDEN_WRITE]
            if dice.one_in(8):
                self.first_lookups = [FIRST_PROBE]
                self.writes += [HIDDEN_WRITE] * 8

    def case(self):
        drivers = [self._for_query] * 2 + [self._per_row] * 3 + [self._trigger] * 2
        drivers += [self._foreach, self._counted, self._cursor, self._committing]
        mode = self.dice.pick(["auto"] * 5 + ["cached"])
        settings = [
            self.dice.pick(some) for odds, some in SETTINGS if self.dice.one_in(odds)
        ]
        self.turns = self.dice.pick([14, 16, 18, 20, 24, 30, ORDERS])
        driver = self.dice.pick(drivers)
        return Case(
            driver(),
            settings=[f"lookupjoin.mode = {mode}", *settings],
            form=driver.__name__.strip("_"),
        )

    # Steps

    def _lookup(self, queries=None):
        query = self.dice.pick(queries or self.lookups).format(k=self.dice.pick(KEYS))
        if self.dice.one_in(12):
            query = "SELECT v FROM item WHERE id = %L"
            step = f"EXECUTE format('{query}', a) INTO x"
        else:
            step = self.dice.pick(
                ["{} INTO x", "{} INTO x", "x := ({})", "FOR x IN {} LOOP END LOOP"]
            )
            step = ("x := NULL; " + step).format(query)
        return f"{step}; seen := seen || ' ' || coalesce(x, '-');"

    def _caught(self, steps):
        return f"BEGIN {steps} EXCEPTION WHEN OTHERS THEN seen := seen || SQLSTATE; END;"

    def _sometimes(self, steps):
        turns = self.dice.pick(["= 13", "% 11 = 0", "% 5 = 0", "> 15", "> 0"])
        return f"IF i {turns} THEN {steps} END IF;"

    def _write(self):
        return f"{self.dice.pick(self.writes)};"

    def _undone(self):
        steps = [self._write(), self._lookup()][:: self.dice.pick([1, -1])]
        return self._sometimes(self._caught(f"{' '.join(steps)} RAISE 'undo';"))

    def _disturbance(self):
        return self.dice.pick(
            [
                lambda: self._sometimes(self._caught(self._write())),
                lambda: self._sometimes(self._caught(self._write())),
                self._undone,
                lambda: self._sometimes(f"{self.dice.pick(CHANGES)};"),
                lambda: self._caught(self._lookup(self.failing)),
                lambda: self._sometimes(self._lookup()),
            ]
        )()

    def _steps(self):
        steps = [self._lookup(self.first_lookups)]
        if self.dice.one_in(4):
            steps[0] = self._caught(steps[0])
        for _ in range(self.dice.pick([0, 1, 1, 1, 2])):
            steps.insert(self.dice.below(len(steps) + 1), self._disturbance())
        return " ".join(steps)

    # Drivers

    def _rows(self):
        return self.dice.pick(ROWS).format(self.turns)

    def _loop(self, head, first="", last="", before="", after=""):
        """The loop's variables have the names of the columns of `orders`."""
        leave = self.dice.pick(
            ["", "", "", "EXIT WHEN i = 15;", "CONTINUE WHEN i % 3 = 0;"]
        )
        return f"""DO $do$ {VARIABLES}
            i int := 0; a int; b int; t text; keys int[]; c refcursor;
            BEGIN {before} {head} LOOP {first} {leave} {self._steps()} {last} END LOOP;
            {after} PERFORM set_config('app.seen', seen, false); END $do$"""

    def _for_query(self):
        query = self._rows()
        source = self.dice.pick([query, query, f"EXECUTE $q${query}$q$"])
        return [self._loop(f"FOR i, a, b, t IN {source}"), SHOW]

    def _foreach(self):
        array = f"ARRAY(SELECT a FROM ({self._rows()}) o)"
        head = f"FOREACH a IN ARRAY {self.dice.pick(['keys', array])}"
        first = "i := i + 1; b := 3; t := 'c''' || a;"
        return [self._loop(head, first, before=f"keys := {array};"), SHOW]

    def _counted(self):
        first = "i := n; a := n * n % 7; b := n; t := 'c''' || a;"
        return [self._loop(f"FOR n IN 1..{self.turns}", first), SHOW]

    def _cursor(self):
        first = "FETCH c INTO i, a, b, t; EXIT WHEN NOT FOUND;"
        if self.dice.one_in(3):
            first = (
                self._caught(f"{self._lookup()} {first}")
                + "EXIT WHEN length(seen) > 999;"
            )
        return [self._loop("", first, before=f"OPEN c FOR {self._rows()};"), SHOW]

    def _committing(self):
        """What is committed must not change the next run's answers."""
        end = self.dice.pick(["COMMIT", "ROLLBACK"])
        self.writes = HARMLESS_WRITES if end == "COMMIT" else self.writes
        self.turns = ORDERS
        last = f"IF i % {self.dice.pick([41, 41, 17, 2])} = 0 THEN {end}; END IF;"
        head = f"FOR i, a, b, t IN {self._rows()}"
        return [OUTSIDE_TRANSACTION + self._loop(head, last=last, after=f"{end};"), SHOW]

    def _function(self):
        return f"""CREATE OR REPLACE FUNCTION steps(i int, a int, b int, t text)
            RETURNS text LANGUAGE plpgsql AS $f$ {VARIABLES}
            BEGIN {self._steps()} RETURN seen; END $f$"""

    def _per_row(self):
        script, call = [self._function()], "steps(i, a, b, t)"
        if self.dice.one_in(3):
            script.append(
                f"""CREATE OR REPLACE FUNCTION outer_steps(i int, a int, b int, t text)
                RETURNS text LANGUAGE sql AS 'SELECT 1; SELECT {call}'"""
            )
            call = f"outer_{call}"
        statement = self.dice.pick(
            [
                "SELECT i, {0} FROM ({1}) o",
                "SELECT i, {0} FROM ({1}) o LIMIT 14",
                "SELECT string_agg({0}, '') FROM ({1}) o",
                "SELECT i FROM ({1} OFFSET 0) o WHERE md5({0}) < '8'",
                "SELECT i, s FROM ({1}) o, LATERAL {0} s",
                "INSERT INTO sink SELECT *, {0} FROM ({1}) o RETURNING *",
                "INSERT INTO journal SELECT hashtext({0}) FROM ({1}) o RETURNING *",
            ]
        )
        return ["; ".join([*script, statement.format(call, self._rows())])]

    def _trigger(self):
        when = self.dice.pick(["BEFORE INSERT", "BEFORE UPDATE", "AFTER INSERT"])
        # An UPDATE goes by the rows' places, which must not depend on earlier cases.
        write = f"TRUNCATE sink; INSERT INTO sink {self._rows()}"
        write += "; UPDATE sink SET seen = ''" * when.endswith("UPDATE")
        script = f"""{self._function()}; SET LOCAL app.seen = '';
            CREATE OR REPLACE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $f$
            BEGIN
              PERFORM set_config('app.seen', steps(NEW.i, NEW.a, NEW.b, NEW.t)
                                 || current_setting('app.seen'), true);
              RETURN NEW; END $f$;
            CREATE TRIGGER fire {when} ON sink FOR EACH ROW EXECUTE FUNCTION fire()"""
        return [f"{script}; {write}; {SHOW}"]
