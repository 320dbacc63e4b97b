"""Untidy keys and text prefixes: random feeds against a model, and remote servers."""

import itertools
import random
import zlib

import psycopg2
import pytest
from joins import need_wrapper

from harness.mariadb import mariadb

BLANKS = (
    "\t\n\v\f\r \x85\xa0\u1680"
    + "".join(map(chr, range(0x2000, 0x200B)))
    + "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
DATABASES = {
    "same": "",
    "c": "LOCALE 'C'",
    "latin1": "ENCODING 'LATIN1' LOCALE 'C'",
    "latin1_icu": "ENCODING 'LATIN1' LOCALE 'C' LOCALE_PROVIDER icu ICU_LOCALE 'de'",
    "euc_jp": "ENCODING 'EUC_JP' LOCALE 'C'",
    "sql_ascii": "ENCODING 'SQL_ASCII' LOCALE 'C'",
    "turkish": "LOCALE_PROVIDER icu ICU_LOCALE 'tr'",
}
SHAPES = {
    "key": "key 'k'",
    "both": "key 'k', range 'p', range_match 'prefix'",
    "prefix": "range 'p', range_match 'prefix'",
}
KEPT = "lifetime 'session', ttl 'infinity'"
HOLDINGS = {
    "once": "mode 'once'",
    "spilled": "mode 'once', memory_limit '64kB'",
    "cached": f"mode 'cached', {KEPT}",
    "cramped": "mode 'cached', memory_limit '64kB', batch_size '3', cache_not_found 'f'",
    "reload": "mode 'reload'",
    "auto": "mode 'auto'",
    "shared": "lifetime 'server', ttl 'infinity'",
    "changed": f"changed_at 'id', {KEPT}",
    "followed": "mode 'once', lifetime 'session'",
    "followed_auto": "mode 'auto', lifetime 'session'",
    "followed_shared": "lifetime 'server'",
}
numbers = itertools.count()


@pytest.fixture
def database(server):
    """database(kind) gives a session in a new database, and that database's name."""
    made = []

    def make(kind):
        name = f"untidy_{next(numbers)}"
        with server.connect() as admin:
            if "icu" in DATABASES[kind]:
                if not admin.run("SELECT FROM pg_collation WHERE collprovider = 'i'"):
                    pytest.skip("this PostgreSQL has no ICU")
            admin.run(f"CREATE DATABASE {name} TEMPLATE template0 {DATABASES[kind]}")
        made.append((server.connect(name), name))
        made[-1][0].run(
            "CREATE EXTENSION lookupjoin; SET search_path = public, lookupjoin"
        )
        return made[-1]

    yield make
    with server.connect() as admin:
        for session, name in made:
            session.connection.close()
            admin.run(f"DROP DATABASE {name} WITH (FORCE)")


def link(server, db, remote_name):
    db.add_server("far", server.port, remote_name)
    db.run("IMPORT FOREIGN SCHEMA public LIMIT TO (source) FROM SERVER far INTO public")


def fetched(db):
    """The rows that have come for the lookup "l", and how often it has been loaded."""
    return db.run("SELECT rows_fetched, loads FROM stats WHERE lookup = 'l'::regclass")[0]


class Model:
    """What the lookup "l" must show.  A row is (id, k, p), in the order of its id."""

    def __init__(self, db, shape, seed, blanks=BLANKS, policies=("first", "last", "all")):
        self.db = db
        self.chance = random.Random(zlib.crc32(seed.encode()))
        self.blanks = blanks
        self.has_key = shape != "prefix"
        self.has_prefix = shape != "key"
        self.steps = self.chance.choice(["trim", "trim, upper", "lower,trim", "upper"])
        self.policy = self.chance.choice(policies)
        self.type = self.chance.choice(["text", "varchar(90)"])
        self.options = (
            f"{SHAPES[shape]}, clean_key '{self.steps}', on_duplicate '{self.policy}'"
        )
        self.columns = f"id int, k {self.type}, p {self.type}"
        self.arguments = ", ".join(["m.k"] * self.has_key + ["m.p"] * self.has_prefix)
        self.rows = []
        self.ids = itertools.count(1)

    def text(self, *lengths):
        letters = self.chance.choices("abéAÉi1 ", k=self.chance.choice(lengths))
        ends = [
            self.chance.choice(["", "", *self.chance.sample(self.blanks, 2)])
            for _ in "12"
        ]
        return "".join(letters).join(ends)

    def new_row(self):
        long = "x" * 61 * (self.chance.random() < 0.05)
        key = self.text(1, 1, 1) if self.has_prefix else self.text(0, 2, 3, 3, 4)
        return next(self.ids), key, long + self.text(0, 1, 2, 2, 3, 3, 4, 4, 4, 4)

    def new_probe(self):
        number, key, prefix = self.new_row()
        return number, key, prefix + self.text(0, 3)

    def clean(self, text):
        text = text.strip(BLANKS) if "trim" in self.steps else text
        text = text.upper() if "upper" in self.steps else text
        return text.lower() if "lower" in self.steps else text

    def in_sql(self, text):
        for step, function in (
            ("trim", "trim_key"),
            ("upper", "upper"),
            ("lower", "lower"),
        ):
            text = f"{function}({text})" if step in self.steps else text
        return text

    def cleaned(self, row):
        number, key, prefix = row
        return (
            number,
            self.clean(key) if self.has_key else key,
            self.clean(prefix) if self.has_prefix else prefix,
        )

    def identity(self, row):
        _, key, prefix = self.cleaned(row)
        return self.has_key and key, self.has_prefix and prefix

    def shown(self):
        if self.policy == "all":
            return [self.cleaned(row) for row in self.rows]
        ordered = self.rows if self.policy == "last" else reversed(self.rows)
        return sorted({self.identity(row): self.cleaned(row) for row in ordered}.values())

    def matches(self, shown, probe):
        _, key, text = probe
        found = [
            row
            for row in shown
            if (not self.has_key or row[1] == key)
            and (not self.has_prefix or text.startswith(row[2]))
        ]
        return sorted(found, key=lambda row: -len(row[2]) * self.has_prefix)

    def insert(self, db, table, rows):
        db.run(f"INSERT INTO {table} VALUES {', '.join(['%s'] * len(rows))}", *rows)

    def compare(self, count):
        shown = self.shown()
        probes = [self.new_probe() for _ in range(count)]
        self.db.run(
            "DROP TABLE IF EXISTS m; CREATE TEMP TABLE m (id int, k text, p text)"
        )
        self.insert(self.db, "m", probes)
        found = {probe[0]: self.matches(shown, self.cleaned(probe)) for probe in probes}
        call = f"(NULL::l, {self.arguments})"

        assert self.db.run(f"SELECT m.id, (get{call}).id, has{call} FROM m") == [
            (number, rows[0][0] if rows else None, bool(rows))
            for number, rows in found.items()
        ]
        assert self.db.run(f"SELECT match_count{call} FROM m") == [
            (len(rows),) for rows in found.values()
        ]
        pairs = [(number, *row) for number, rows in found.items() for row in rows]
        assert self.db.run(f"SELECT m.id, l.* FROM m, get_all{call} l") == pairs
        assert self.join(self.in_sql) == sorted(pairs)
        assert self.join(str) == sorted(
            (probe[0], *row) for probe in probes for row in self.matches(shown, probe)
        )
        if self.chance.random() < 0.3:
            assert set(self.db.run("SELECT * FROM l LIMIT 3")) <= set(shown)
            assert sorted(self.db.run("TABLE l")) == shown

    def join(self, spell):
        tests = [f"l.k = {spell('m.k')}"] * self.has_key
        tests += [f"starts_with({spell('m.p')}, l.p)"] * self.has_prefix
        return sorted(
            self.db.run(f"SELECT m.id, l.* FROM m JOIN l ON {' AND '.join(tests)}")
        )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "holding, place",
    [(holding, "local") for holding in HOLDINGS]
    + list(itertools.product(["cached", "reload", "auto"], ["same", "latin1"])),
)
def test_reads_agree_with_a_model(server, database, shape, holding, place):
    db, name = database("same")
    far, name = (db, name) if place == "local" else database(place)
    model = Model(
        db, shape, shape + holding + place, BLANKS[: 8 if place == "latin1" else 99]
    )
    far.run(f"CREATE TABLE source ({model.columns}, pad text DEFAULT repeat('-', 200))")
    if far is not db:
        link(server, db, name)
    db.run(
        f"""CREATE FOREIGN TABLE l ({model.columns}) SERVER lookupjoin OPTIONS (
            source 'source', order_by 'id', {model.options}, {HOLDINGS[holding]})"""
    )
    for added in 1500 if holding == "spilled" else 400, 2, 1, 60, 3:
        rows = [model.new_row() for _ in range(added)]
        model.insert(far, "source", rows)
        model.rows += rows
        if holding != "changed":
            gone = model.rows.pop(model.chance.randrange(len(model.rows)))
            far.run("DELETE FROM source WHERE id = %s", gone[0])
        if "ttl" in HOLDINGS[holding]:
            db.run(
                f"SELECT {'refresh_changed' if holding == 'changed' else 'refresh'}('l')"
            )
        model.compare(8 if holding == "reload" else 30)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("holding", ["simple", "once", "cached", "reload", "followed"])
def test_writes_agree_with_a_model(database, shape, holding):
    db, _ = database("same")
    model = Model(db, shape, shape + holding, policies=["last"])
    options = "lifetime 'session'"
    if holding != "simple":
        unique = model.arguments.replace("m.", "")
        db.run(f"CREATE TABLE source ({model.columns}, UNIQUE ({unique}))")
        untidy = (model.new_row() for _ in range(100))
        model.rows = sorted({model.identity(row): row for row in untidy}.values())
        model.insert(db, "source", model.rows)
        options = f"source 'source', writable 'true', {HOLDINGS[holding]}"
    db.run(
        f"""CREATE FOREIGN TABLE l ({model.columns}) SERVER lookupjoin
            OPTIONS ({model.options}, {options}); BEGIN"""
    )
    for step in range(150):
        row = model.new_row()
        others = [r for r in model.rows if model.identity(r) != model.identity(row)]
        action = model.chance.choice(["put"] * 3 + ["insert"] * 3 + ["remove", "update"])
        if action == "put":
            assert db.value("SELECT put(%s::l)", row) == (others == model.rows)
        elif action == "insert":
            assert db.run("INSERT INTO l VALUES %s RETURNING *", row) == [
                model.cleaned(row)
            ]
        elif action == "update" and model.rows:
            old = model.chance.choice(model.rows)
            db.run("UPDATE l SET id = %s WHERE id = %s", row[0], old[0])
            others, row = [r for r in model.rows if r != old], (row[0], *old[1:])
        else:
            gone = {r[0] for r in model.matches(model.shown(), model.cleaned(row))}
            remove = (
                f"SELECT remove(NULL::l, {model.arguments}) FROM (VALUES %s) m (id, k, p)"
            )
            assert db.value(remove, row) == len(gone)
            model.rows = [r for r in model.rows if r[0] not in gone]
            continue
        model.rows = [*others, row]
        if step % 25 == 0:
            model.compare(10)
    db.run("COMMIT")
    assert sorted(db.run("TABLE l")) == model.shown()


@pytest.mark.parametrize("mode", ["cached", "reload", "auto"])
@pytest.mark.parametrize(
    "here, there, collation, declared",
    [
        ("same", "same", "default", "text"),
        ("same", "same", "default", "char(12)"),
        ("same", "same", "C.utf8", "text"),
        ("same", "c", "default", "varchar(12)"),
        ("same", "latin1", "default", "char(12)"),
        ("same", "turkish", "default", "text"),
        ("latin1_icu", "same", "default", "text"),
        ("latin1_icu", "latin1_icu", "default", "text"),
    ],
)
def test_a_remote_table_is_asked_by_key(
    server, database, here, there, collation, declared, mode
):
    db, _ = database(here)
    far, name = database(there)
    far.run(
        f"""CREATE TABLE source (id int, k {declared});
        INSERT INTO source SELECT g, %s || g || E'\\t' FROM generate_series(1, 30000) g;
        ANALYZE source""",
        "\xa0ié-",
    )
    link(server, db, name)
    db.run(
        f"""CREATE FOREIGN TABLE l (id int, k {declared} COLLATE "{collation}")
            SERVER lookupjoin OPTIONS (key 'k', source 'source', mode '{mode}',
                                       clean_key 'trim, upper')"""
    )
    keys = ["IÉ-7", " ié-8", "ie-9", "iÉ-10\xa0", "ø" if "latin1" in here else "€"]
    assert db.run("SELECT (get(NULL::l, k)).id FROM unnest(%s) k", keys) == [
        (7,),
        (8,),
        (None,),
        (10,),
        (None,),
    ]
    assert db.run("SELECT id FROM l WHERE k IN ('IÉ-11', 'ié-12')") == [(11,)]
    rows, loads = fetched(db)
    assert rows < 10 and loads == 0
    assert db.value("SELECT requests FROM stats") == (7 if mode == "reload" else 2)


@pytest.mark.parametrize("step", ["upper", "lower"])
@pytest.mark.parametrize("here", ["same", "turkish"])
def test_no_change_of_case_loses_a_remote_row(server, database, here, step):
    db, _ = database(here)
    far, name = database("c")
    letters = db.value(
        f"""SELECT array_agg(chr(g) || g) FROM generate_series(1, 125300) g
            WHERE g NOT BETWEEN 55296 AND 57343 AND {step}(chr(g)) <> chr(g)"""
    )
    far.run("CREATE TABLE source AS SELECT unnest(%s) AS k", letters)
    link(server, db, name)
    db.run(
        "SELECT create_lookup('l', 'k', 'source', mode => 'cached', clean_key => %s)",
        step,
    )
    missing = "SELECT k FROM unnest(%s) k WHERE NOT has(NULL::l, k)"
    assert len(letters) > 1000 and db.run(missing, letters) == []
    assert fetched(db) == (len(letters), 0)


def test_a_remote_index_on_the_cleaning_is_used(server, database):
    db, _ = database("same")
    far, name = database("same")
    far.run(
        """CREATE TABLE source AS SELECT ' k' || g AS k FROM generate_series(1, 20000) g;
        CREATE INDEX cleaned ON source (upper(btrim(k, %s))); ANALYZE source""",
        BLANKS,
    )
    link(server, db, name)
    db.run(
        """ALTER SERVER far OPTIONS (options '-c session_preload_libraries=auto_explain
            -c auto_explain.log_min_duration=0');
        SELECT create_lookup('l', 'k', 'source', mode => 'cached',
                             clean_key => 'trim, upper')"""
    )
    assert db.value("SELECT (get(NULL::l, 'k7 ')).k") == "K7"
    assert "using cleaned" in server.read_log()


def test_mysql_is_asked_by_key(db):
    need_wrapper(db, "mysql_fdw")
    with mariadb() as maria:
        maria.run(
            """CREATE TABLE source (k varchar(9)) COLLATE utf8mb4_bin
                SELECT concat(if(seq % 2, 'Tea', ' tea'), seq) AS k FROM seq_1_to_3000"""
        )
        maria.declare(db, "maria")
        db.run(
            """CREATE EXTENSION lookupjoin; SET search_path = public, lookupjoin;
            CREATE FOREIGN TABLE source (k varchar(9)) SERVER maria
                OPTIONS (dbname 'test')"""
        )
        found = "SELECT (get(NULL::l, k)).k FROM unnest('{tEa7,tea8}'::text[]) k"
        for steps, rows, traffic in (
            ("upper", [("TEA7",), (None,)], (1, 0)),
            ("trim, upper", [("TEA7",), ("TEA8",)], (2, 0)),
        ):
            db.run(
                """SELECT reset_stats(), create_lookup('l', 'k', 'source',
                    mode => 'cached', clean_key => %s, replace => true)""",
                steps,
            )
            assert db.run(found) == rows and fetched(db) == traffic


def test_mysql_finds_trimmed_keys_in_any_character_set(db):
    """Few keys and many are asked for in different ways."""
    need_wrapper(db, "mysql_fdw")
    blanks = "\t\n\v\f\r \x85\xa0\u1680\u2003\u2028\u202f\u3000\ufeff"
    with mariadb() as maria:
        maria.declare(db, "maria")
        db.run("CREATE EXTENSION lookupjoin; SET search_path = public, lookupjoin")
        for collation, codec in (
            ("utf8mb4_bin", "utf8"),
            ("utf8mb4_unicode_ci", "utf8"),
            ("utf16_general_ci", "utf8"),
            ("latin1_swedish_ci", "cp1252"),
            ("sjis_japanese_ci", "sjis"),
        ):
            held = [c for c in blanks + "é" if c.encode(codec, "ignore")]
            keys = [
                form.format(c, f"K{'_%,?'[n % 4]}{n}{i}{held[-1].strip(blanks)}x")
                for n, c in enumerate(c for c in held if c in blanks)
                for i, form in enumerate(["{1}", "{0}{1}", "{1}{0}", "{0}{0}{1} {0}"])
            ]
            rows = ", ".join(f"(_utf8mb4 x'{key.encode().hex()}')" for key in keys)
            maria.run(
                f"""CREATE TABLE {collation} (k varchar(20)) COLLATE {collation}
                    SELECT concat('other', seq) AS k FROM seq_1_to_3000;
                INSERT INTO {collation} VALUES {rows}"""
            )
            db.run(
                f"""CREATE FOREIGN TABLE {collation} (k varchar(20)) SERVER maria
                    OPTIONS (dbname 'test')"""
            )
            for steps, fold in (("trim", str), ("trim, lower", str.lower)):
                for asked in [keys, *(keys[i : i + 7] for i in range(0, len(keys), 7))]:
                    db.run(
                        """SELECT reset_stats(), create_lookup('l', 'k', %s,
                            mode => 'cached', clean_key => %s, replace => true)""",
                        collation,
                        steps,
                    )
                    found = db.run("SELECT (get(NULL::l, k)).k FROM unnest(%s) k", asked)
                    assert found == [(fold(key.strip(blanks)),) for key in asked]
                    if codec != "sjis" or asked is not keys:
                        assert fetched(db)[0] < 300 and fetched(db)[1] == 0


@pytest.mark.parametrize("mode", ["cached", "reload", None])
def test_a_remote_table_is_asked_for_the_prefixes_of_a_text(server, database, mode):
    db, _ = database("same")
    far, name = database("latin1")
    far.run(
        """CREATE TABLE source AS SELECT g::text AS p FROM generate_series(1, 90000, 2) g;
        CREATE INDEX ON source (p); ANALYZE source"""
    )
    link(server, db, name)
    db.run(
        """SELECT create_lookup('l', source => 'source', mode => %s,
                                range => 'p', range_match => 'prefix')""",
        mode,
    )
    longest = "SELECT (get(NULL::l, n)).p FROM unnest(%s) n"
    assert db.run(longest, ["12345678", "2468", "77é"]) == [("12345",), (None,), ("77",)]
    assert fetched(db) == (5, 0)
    requests = db.value("SELECT requests FROM stats")
    assert requests == (3 if mode == "reload" else 1)
    assert db.run(longest, ["99" * 200, "3€"]) == [("9999",), ("3",)]


@pytest.mark.parametrize("mode", ["once", "cached", "reload"])
def test_a_compressed_text_is_unpacked_once(database, mode):
    db, _ = database("same")
    db.run(
        f"""CREATE TABLE source AS SELECT 1 AS k, repeat('ab', g) AS p
            FROM generate_series(1, 300) g;
        CREATE TABLE long AS SELECT repeat('ab', 500000) AS t;
        SELECT create_lookup('l', 'k', 'source', mode => '{mode}',
                             range => 'p', range_match => 'prefix')"""
    )
    used = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE n > 0)"
    count, grown = db.run(
        f"""SELECT match_count(NULL::l, 1, t), {used} - before
            FROM long, (SELECT sum(total_bytes), 1 FROM pg_backend_memory_contexts)
                AS m (before, n)"""
    )[0]
    assert count == 300 and grown < 20_000_000


@pytest.mark.parametrize(
    "kind, blanks, others",
    [
        ("same", BLANKS, "\x1c\u200b\u2060à"),
        ("latin1", BLANKS[:8], "\x1cà"),
        ("euc_jp", BLANKS[:6] + "\u3000", "亜、院丂"),
        ("sql_ascii", BLANKS[:6], "à\xa0"),
    ],
)
def test_trimming_goes_by_the_encoding(database, kind, blanks, others):
    db, _ = database(kind)
    for core in ["", *others, *(f"{c}{blanks}{c}" for c in others)]:
        for ends in [*blanks, blanks]:
            assert db.value("SELECT trim_key(%s)", ends + core + ends) == core


def test_a_trimmed_key_is_found_by_its_index_under_row_security(database):
    db, _ = database("same")
    db.run(
        """CREATE TABLE source (k text PRIMARY KEY);
        INSERT INTO source SELECT ' k' || generate_series(1, 20000);
        CREATE INDEX ON source (trim_key(k)); ANALYZE source;
        ALTER TABLE source ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_keys ON source USING (k <> ' k8');
        SELECT create_lookup('l', 'k', 'source', writable => true, clean_key => 'trim');
        GRANT ALL ON source, l TO pg_monitor"""
    )
    scans = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'source'"
    before = db.value(f"BEGIN; SET LOCAL ROLE pg_monitor; {scans}")
    calls = "SELECT has(NULL::l, 'k7 '), has(NULL::l, 'k8'), put(ROW(' new')::l)"
    assert db.run(calls) == [(True, False, True)]
    assert db.value(scans) == before


def test_two_connections_make_one_row_of_two_spellings(database, server):
    db, name = database("same")
    db.run(
        """CREATE TABLE source (id serial, k text PRIMARY KEY);
        SELECT create_lookup('l', 'k', 'source', writable => true,
                             clean_key => 'lower')"""
    )
    db.run("BEGIN; SELECT get_or_insert(NULL::l, 'Tea')")
    with server.connect(name) as other:
        insert = "SELECT (lookupjoin.get_or_insert(NULL::l, 'TEA')).id"
        with pytest.raises(psycopg2.errors.LockNotAvailable):
            other.run(f"SET lock_timeout = 50; {insert}")
        db.run("COMMIT")
        assert other.value(insert) == 1
    assert db.run("TABLE source") == [(1, "tea")]
