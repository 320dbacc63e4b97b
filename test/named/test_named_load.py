"""load() against a plain model with random feeds, and beside other connections."""

import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import psycopg2
import pytest
from joins import WAITING, running, wait_for

NO_END = 9999
TABLES = """
CREATE EXTENSION lookupjoin;
CREATE TABLE dim (sk int GENERATED ALWAYS AS IDENTITY, code int NOT NULL,
    city text CHECK (city <> 'Atlantis'), phone text, since int NOT NULL, until int,
    latest boolean, seen int, inferred boolean, UNIQUE (code, since));
CREATE UNIQUE INDEX ON dim (code) WHERE latest;
CREATE TABLE staged (code text, city text, phone text, since text);
CREATE TABLE bad (LIKE staged, reject_reason text)"""
NO_OVERLAP = """ALTER TABLE dim ADD EXCLUDE USING gist
    (int4range(code, code, '[]') WITH =, int4range(since, until) WITH &&)"""
TRIGGER = """
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER pass BEFORE INSERT ON dim FOR EACH ROW EXECUTE FUNCTION pass()"""
DIMENSION = """SELECT lookupjoin.create_lookup('customer', key => 'code', source => 'dim',
    range => 'since, until', writable => true, overwrite => 'phone',
    current_flag => 'latest', inferred_flag => 'inferred', {})"""
CONFIRMED = "confirmed_at => 'seen'"
SIMPLE = """CREATE FOREIGN TABLE customer (code int, city text CHECK (city <> 'Atlantis'),
    phone text, since int, until int, latest boolean, seen int) SERVER lookupjoin
    OPTIONS (key 'code', range 'since, until', lifetime 'session', overwrite 'phone',
             current_flag 'latest', confirmed_at 'seen')"""
OPTIONS = [
    "mode => 'once'",
    f"{CONFIRMED}, mode => 'once', lifetime => 'session', memory_limit => '64kB'",
    f"{CONFIRMED}, mode => 'cached', lifetime => 'session'",
    f"{CONFIRMED}, lifetime => 'server'",
    f"mode => 'reload', open_end => '{NO_END}', memory_limit => '64kB'",
    f"{CONFIRMED}, open_end => '{NO_END}', range_end => 'inclusive'",
]
LOAD = """SELECT * FROM lookupjoin.load('customer', 'TABLE staged', complete => %s,
                                        as_of => %s::int, rejects => 'bad')"""
COUNTS = ["inserted", "versioned", "overwritten", "unchanged", "closed", "rejected"]


@dataclass
class Version:
    """Its end is exclusive, and None if it is open."""

    city: str
    since: int
    until: int
    seen: int


class Member:
    def __init__(self, confirms):
        self.confirms, self.versions, self.phone = confirms, [], None

    def at(self, point):
        held = (v for v in self.versions if v.since <= point < (v.until or NO_END))
        return next(held, None)

    def next_start(self, point):
        return min((v.since for v in self.versions if v.since > point), default=None)

    def is_late(self, point):
        seen = self.confirms and any(v.seen > point for v in self.versions)
        return seen or self.next_start(point) is not None

    def cut(self, point):
        """Leaves nothing valid at a point.  Returns where the gap ends."""
        held = self.at(point)
        if held is None:
            return self.next_start(point)
        if self.confirms and held.seen > point:
            self.versions.append(replace(held, since=held.seen))
            held.until = held.seen
        end, held.until = held.until, point
        if held.seen >= point:
            held.seen = held.since
        if held.since == point:
            self.versions.remove(held)
        return end

    def see(self, city, point):
        held = self.at(point)
        if held and held.city == city:
            held.seen = max(held.seen, point)
            return "unchanged"
        outcome = "versioned" if self.versions else "inserted"
        outcome = "overwritten" if held and held.since == point else outcome
        self.versions.append(Version(city, point, self.cut(point), point))
        return outcome

    def load(self, rows, as_of):
        """Takes (since, city, phone) in order, and as_of if the load is complete."""
        self.phone = self.phone if self.versions else rows[0][2]
        at_as_of = max((row for row in rows if as_of and row[0] <= as_of), default=None)
        outcomes = []
        for row in rows:
            since, city, phone = row
            outcomes.append(self.see(city, since))
            held = row is at_as_of and self.at(as_of)
            stale = row is rows[-1] and self.phone != phone and self.is_late(since)
            if row is at_as_of and (not held or held.city != city or stale):
                outcomes[-1] = min(outcomes[-1], self.see(city, as_of), key=COUNTS.index)
                since = as_of
        for row in rows:
            self.see(row[1], row[0])
        if not self.is_late(since) and self.phone != phone:
            self.phone = phone
            outcomes[-1] = outcomes[-1].replace("unchanged", "overwritten")
        return outcomes


def number(text):
    return int(text) if text and text.isdigit() else None


def closes(feed, complete):
    return complete and all(row[0] is None or row[0].isdigit() for row in feed)


class Model:
    def __init__(self, confirms):
        self.members = defaultdict(lambda: Member(confirms))

    def load(self, feed, complete, as_of):
        """Returns the counts, and the rejected rows."""
        twins, good = defaultdict(list), defaultdict(list)
        counts, rejected = Counter(), []
        for row in feed:
            twins[number(row[0]), as_of if row[3] is None else number(row[3])].append(row)
        for (code, since), rows in twins.items():
            values = {row[1:3] for row in rows}
            if None in (code, since) or len(values) > 1 or rows[0][1] == "Atlantis":
                rejected += rows
            else:
                good[code].append((since, *values.pop()))
                counts["unchanged"] += len(rows) - 1
        for code, rows in good.items():
            counts.update(self.members[code].load(sorted(rows), complete and as_of))
        absent = set(self.members) - {code for code, _ in twins}
        for code in absent if closes(feed, complete) else ():
            if self.members[code].at(as_of):
                self.members[code].cut(as_of)
                counts["closed"] += 1
        counts["rejected"] = len(rejected)
        return tuple(counts[name] for name in COUNTS), Counter(rejected)

    def rows(self):
        return sorted(
            (code, v.since, v.until, v.city, member.phone, v.until is None)
            + ((v.seen,) if member.confirms else (None,))
            for code, member in self.members.items()
            for v in member.versions
        )


def stage(db, feed):
    db.run("TRUNCATE staged, bad")
    insert = (
        "INSERT INTO staged SELECT * FROM unnest" + f"({', '.join(['%s::text[]'] * 4)})"
    )
    db.run(insert, *map(list, zip(*feed)))


def random_feed(chance, count, night):
    """Some members get many rows, and some rows are late, twins or bad."""

    def spoil(value, *bad):
        return chance.choice(bad) if chance.random() < 0.02 else value

    return [
        (
            spoil(str(chance.randrange(chance.choice([5, 500, 500]))), None, "x"),
            spoil(chance.choice(["Oslo"] * 4 + ["Bern", "Rome" * 30, None]), "Atlantis"),
            chance.choice(["1"] * 5 + ["2", None]),
            spoil(str(2 * chance.randint(1, 20 + 5 * night)), None, "soon"),
        )
        for _ in range(count)
    ]


def listing(options, table):
    end = f"nullif(until, {NO_END}) + {int('inclusive' in options)}"
    seen = "seen" if CONFIRMED in options else "NULL::int"
    return f"""SELECT code, since, {end}, city, phone, latest, {seen} FROM {table}
               WHERE since IS DISTINCT FROM {end} ORDER BY 1, 2"""


def nights(chance):
    """Each has an as_of, which is odd and so no row's own start, or none."""
    for night, count in enumerate((700, 3, 1500, 300, 10, 900, 400, 5)):
        complete = night in (3, 5, 6)
        as_of = 41 + 10 * night - chance.choice([0, 0, 24]) if night % 4 else None
        feed = random_feed(chance, count, night)
        feed = [row for row in feed if row[0] != "x" or night not in (3, 5)]
        yield feed, complete, as_of


@pytest.mark.parametrize("has_trigger", [False, True])
@pytest.mark.parametrize("options", [*OPTIONS, f"{CONFIRMED}, simple"])
def test_nights_are_the_models(db, options, has_trigger):
    """With a trigger, it takes a failed write to find a bad row."""
    simple = "simple" in options
    db.run(f"{TABLES}; {SIMPLE if simple else DIMENSION.format(options)}")
    if "inclusive" not in options:
        db.run(NO_OVERLAP)
    if has_trigger:
        db.run(TRIGGER)
    model = Model(CONFIRMED in options)
    for feed, complete, as_of in nights(random.Random(f"{options}{has_trigger}")):
        stage(db, feed)
        counts, rejected = model.load(feed, complete, as_of)
        db.run("BEGIN; SELECT count(*) FROM customer")
        assert db.run(LOAD, complete, as_of) == [counts]
        assert db.run(listing(options, "customer")) == model.rows()
        db.run("COMMIT")
        assert db.run(listing(options, "customer" if simple else "dim")) == model.rows()
        assert Counter(db.run("SELECT code, city, phone, since FROM bad")) == rejected
        assert not db.run("SELECT FROM bad WHERE reject_reason !~ 'column \"\\w+\"'")

        places = db.run("SELECT ctid FROM dim ORDER BY sk")
        again = (0, 0, 0, len(feed) - counts[-1], 0, counts[-1])
        assert db.run(LOAD, complete, as_of) == [again]
        assert db.run("SELECT ctid FROM dim ORDER BY sk") == places


@pytest.mark.parametrize("options", OPTIONS[:2])
def test_any_order_gives_the_same_table(db, options):
    """Surrogate keys too."""
    db.run(f"{TABLES}; {DIMENSION.format(options)}; {TRIGGER}")
    tables = []
    for order in (1, 2):
        db.run("TRUNCATE dim RESTART IDENTITY")
        for feed, complete, as_of in list(nights(random.Random(0)))[:4]:
            stage(db, random.Random(order).sample(feed, len(feed)))
            db.run(LOAD, complete, as_of)
        tables.append(db.run("TABLE dim ORDER BY sk"))
    assert len(tables[0]) > 1000 and tables[0] == tables[1]


def clean_feed(chance, members=60):
    return [
        (
            str(code),
            chance.choice(["Oslo", "Bern", None]),
            chance.choice("12"),
            str(since),
        )
        for code in range(members)
        for since in chance.sample(range(1, 50), 8)
    ]


@pytest.mark.parametrize("options", ["mode => 'auto'", CONFIRMED])
def test_it_does_what_put_version_does(db, options):
    db.run(f"{TABLES}; {DIMENSION.format(options)}")
    put = """SELECT lookupjoin.put_version(
            (NULL, code::int, city, phone, since::int, NULL, NULL, NULL, NULL)::customer)
        FROM (SELECT * FROM staged ORDER BY since::int) ordered"""
    load = """SELECT lookupjoin.load('customer', 'TABLE staged')"""
    tables = []
    for call in (f"{put}; {put}", load):
        db.run("TRUNCATE dim")
        for night in range(3):
            stage(db, clean_feed(random.Random(night)))
            db.run(call)
        tables.append(db.run(listing(options, "dim")))
    assert len(tables[0]) > 500 and tables[0] == tables[1]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_nights_gives_the_same_current_values(db, seed):
    db.run(f"{TABLES}; {NO_OVERLAP}; {DIMENSION.format(CONFIRMED)}")
    feed = clean_feed(random.Random(0))
    latest = {int(row[0]): row[1:3] for row in sorted(feed, key=lambda row: int(row[3]))}
    random.Random(seed).shuffle(feed)
    infer = "SELECT lookupjoin.get_or_infer(NULL::customer, g, 1)"
    db.run(f"{infer} FROM generate_series(1, 20) g")
    for night in range(6):
        stage(db, feed[night::6])
        db.run(LOAD, False, None)
    current = db.run("SELECT code, city, phone FROM dim WHERE latest AND NOT inferred")
    assert {row[0]: row[1:] for row in current} == latest


@pytest.mark.parametrize("limit", ["64kB", "256MB"])
def test_rows_without_a_range_are_the_models(db, limit):
    db.run(
        f"""{TABLES}; CREATE TABLE plain (code int PRIMARY KEY, phone text,
                                          city text CHECK (city <> 'Atlantis'));
        SELECT lookupjoin.create_lookup('customer', key => 'code', source => 'plain',
                                        writable => true, memory_limit => '{limit}')"""
    )
    table = {}
    for feed, complete, _ in nights(random.Random(limit)):
        stage(db, feed)
        twins, counts = defaultdict(list), Counter()
        for code, city, phone, _ in feed:
            twins[number(code)].append((city, phone))
        for code, rows in twins.items():
            if code is None or len(set(rows)) > 1 or rows[0][0] == "Atlantis":
                counts["rejected"] += len(rows)
                continue
            outcome = "overwritten" if code in table else "inserted"
            counts["unchanged" if table.get(code) == rows[0] else outcome] += 1
            counts["unchanged"] += len(rows) - 1
            table[code] = rows[0]
        for code in set(table) - set(twins) if closes(feed, complete) else ():
            counts["closed"] += bool(table.pop(code))
        assert db.run(LOAD, complete, None) == [tuple(counts[name] for name in COUNTS)]
        assert {
            r[0]: r[1:] for r in db.run("SELECT code, city, phone FROM plain")
        } == table


def test_writers_side_by_side_leave_no_gap_or_overlap(db, connect):
    db.run(f"{TABLES}; {DIMENSION.format(CONFIRMED)}")
    rows = """(SELECT g AS code, 'city ' || {0} AS city, {0} AS since
               FROM generate_series(1, 40) g) v"""
    calls = [
        load_call(f"SELECT * FROM {rows}"),
        load_call(f"SELECT * FROM {rows} ORDER BY code DESC"),
        f"""SELECT lookupjoin.put_version((NULL, code, city, NULL, since, NULL, NULL,
                                           NULL, NULL)::customer) FROM {rows}""",
        """SELECT lookupjoin.get_or_infer(NULL::customer, g, {0})
           FROM generate_series(1, 50) g""",
    ]

    def work(call):
        session = connect()
        for since in random.Random(call).sample(range(1, 21), 20):
            session.run(call.format(since))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, calls))
    versions = """SELECT code, count(*), count(*) FILTER (WHERE latest),
            array_agg(city ORDER BY since) FILTER (WHERE until IS NULL),
            bool_and(until IS NOT DISTINCT FROM next)
        FROM (SELECT *, lead(since) OVER (PARTITION BY code ORDER BY since) AS next
              FROM dim) d GROUP BY code ORDER BY code"""
    for code, count, *rest in db.run(versions):
        assert count in ((20, 21) if code <= 40 else (1,))
        assert rest == [1, ["city 20" if code <= 40 else None], True]


def many(count, city="'Oslo'", since=1):
    return f"""SELECT g AS code, {city} AS city, 'x' AS phone, {since} AS since
               FROM (SELECT generate_series(1, {count})) numbers (g)"""


def load_call(query, arguments=""):
    return f"SELECT * FROM lookupjoin.load('customer', $${query}$${arguments})"


PAUSE = """CREATE FUNCTION pause(int) RETURNS int LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(1) WHERE $1 = 3000; RETURN $1; END';
    SELECT pg_advisory_lock(1)"""
PAUSE_WRITES = f"{PAUSE}; ALTER TABLE dim ADD CHECK (pause(code) > 0) NOT VALID"


@pytest.mark.parametrize(
    "how", ["pg_terminate_backend(%s, 30000)", "pg_cancel_backend(%s)"]
)
def test_a_kill_leaves_the_tables_as_they_were(db, connect, how):
    """Some chunks and rejects have been written by then."""
    db.run(f"{TABLES}; {DIMENSION.format(OPTIONS[1])}")
    db.run(load_call(many(2000)))
    before = db.run("TABLE dim ORDER BY sk")
    db.run(PAUSE_WRITES)
    feed = many(4000, "CASE g WHEN 7 THEN 'Atlantis' ELSE 'Bern' END", 2)
    with running(connect(), load_call(feed, ", rejects => 'bad'")) as job:
        ((pid,),) = wait_for(lambda: db.run(WAITING))
        db.run(f"SELECT {how}", pid)
    assert isinstance(job.exception(), psycopg2.Error)
    assert db.run("TABLE dim ORDER BY sk") == before and not db.run("TABLE bad")


@pytest.mark.parametrize("phase", ["reading the query", "comparing", "writing"])
def test_progress_is_shown(db, connect, phase):
    db.run(f"{TABLES}; {DIMENSION.format('''memory_limit => '1MB' ''')}")
    db.run(f"{load_call(many(4000))}; ANALYZE dim")
    db.run(PAUSE_WRITES if phase == "writing" else PAUSE)
    loader = connect()
    if phase == "comparing":
        db.run(
            """ALTER TABLE dim ENABLE ROW LEVEL SECURITY;
            CREATE POLICY slow ON dim USING (pause(code) > 0);
            GRANT ALL ON dim, customer TO PUBLIC"""
        )
        loader.run("SET ROLE pg_monitor")
    city = "pause(g)::text" if phase == "reading the query" else "'Bern'"
    with running(loader, load_call(many(4000, city, 2))):
        wait_for(lambda: db.run(WAITING))
        shown = db.run(
            "SELECT phase, relation::text, rows_done, rows_total FROM lookupjoin.progress"
        )
        db.run("SELECT pg_advisory_unlock(1)")
    ((name, relation, done, total),) = shown
    assert (name, relation) == (phase, "customer") and 1000 < done <= 3000
    assert total == (None if phase == "reading the query" else 4000)
    assert not db.run("TABLE lookupjoin.progress")


MEASURE = """CREATE SEQUENCE peak;
    CREATE FUNCTION measure(n int) RETURNS int LANGUAGE plpgsql SET jit = off AS $$ BEGIN
        IF n % 1499 = 0 THEN
            PERFORM setval('public.peak', greatest(last_value,
                (SELECT sum(total_bytes)::bigint FROM pg_backend_memory_contexts)))
            FROM public.peak;
        END IF;
        RETURN n;
    END $$;
    ALTER TABLE dim ADD CHECK (measure(code) > 0)"""


def test_memory_limit_holds_at_ten_times_that(db):
    """First the input is that large, then both, and then the dimension alone."""
    limit = 2 << 20
    db.run(f"{TABLES}; {DIMENSION.format(f'memory_limit => {limit >> 10}')}; {MEASURE}")
    db.run(load_call(many(1499), ", rejects => 'bad'"))
    idle = db.value("SELECT last_value FROM peak")
    rows = 10 * limit // 700

    def wide(letter):
        city = f"repeat('{letter}', 700) || measure(g)"
        return f"CASE g % 1000 WHEN 0 THEN 'Atlantis' ELSE {city} END"

    for feed, arguments, closed in (
        (many(rows, wide("a"), 2), "", 0),
        (many(rows, wide("b"), 3), "", 0),
        (many(1500, wide("c"), 4), ", true, 4", rows - 1500 - rows // 1000 + 1),
    ):
        (counts,) = db.run(load_call(feed, f"{arguments}, rejects => 'bad'"))
        assert counts[3:5] == (0, closed)
        assert idle < db.value("SELECT last_value FROM peak") < idle + limit


def test_memory_limit_holds_for_many_twins(db):
    limit = 2 << 20
    db.run(f"{TABLES}; {DIMENSION.format(f'memory_limit => {limit >> 10}')}; {MEASURE}")
    db.run(load_call(many(1499), ", rejects => 'bad'"))
    idle = db.value("SELECT last_value FROM peak")
    db.run("ALTER TABLE bad ADD CHECK (measure(phone::int) > 0)")
    feed = f"""SELECT 1499 AS code, repeat('x', 700) AS city, 2 AS since, g AS phone
               FROM ({many(30000)}) many (g) UNION ALL SELECT 2998, '', 2, 0"""
    assert db.run(load_call(feed, ", rejects => 'bad'")) == [(1, 0, 0, 0, 0, 30000)]
    assert db.value("SELECT count(DISTINCT phone) FROM bad") == 30000
    assert idle < db.value("SELECT last_value FROM peak") < idle + limit


def test_members_that_wait_for_others_are_written(db):
    """Whatever chunks they fall in: here, for a unique value and for a parent."""
    db.run(
        f"""{TABLES}; CREATE TABLE plain (code int PRIMARY KEY, mail int UNIQUE,
                                          parent int REFERENCES plain);
        INSERT INTO plain SELECT g, g FROM generate_series(991, 1000) g;
        SELECT lookupjoin.create_lookup('customer', key => 'code', source => 'plain',
                                        writable => true, memory_limit => '64kB')"""
    )
    feed = """SELECT g AS code, CASE WHEN g <= 10 THEN 990 + g ELSE g END AS mail,
                     CASE WHEN g % 100 = 0 AND g < 900 THEN g + 100 END AS parent
              FROM generate_series(1, 900) g"""
    assert db.run(load_call(feed, ", true")) == [(900, 0, 0, 0, 10, 0)]
    assert db.run("TABLE plain ORDER BY 1") == db.run(feed)


def test_a_foreign_query_with_bad_rows(db):
    """Its scan is open while subtransactions fail, and rejects go to its server."""
    db.run(f"{TABLES}; {DIMENSION.format(CONFIRMED)}")
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        """CREATE SCHEMA far;
        IMPORT FOREIGN SCHEMA public LIMIT TO (staged, bad) FROM SERVER loop INTO far"""
    )
    feed = random_feed(random.Random(0), 2000, 0)
    stage(db, feed)
    counts, rejected = Model(True).load(feed, False, None)
    assert db.run(load_call("TABLE far.staged", ", rejects => 'far.bad'")) == [counts]
    assert Counter(db.run("SELECT code, city, phone, since FROM bad")) == rejected


def test_without_spilling_the_limit_is_an_error(db):
    db.run(f"{TABLES}; {DIMENSION.format('memory_limit => 1024, spill => false')}")
    assert db.run(load_call(many(100))) == [(100, 0, 0, 0, 0, 0)]
    with pytest.raises(psycopg2.errors.ConfigurationLimitExceeded):
        db.run(load_call(many(50000)))


def test_a_clean_load_takes_a_subtransaction_for_a_chunk(db):
    db.run(f"{TABLES}; {DIMENSION.format(CONFIRMED)}")
    db.run(load_call(many(20000, since="'1'::text"), ", rejects => 'bad'"))
    assert db.run("SELECT count(*), count(DISTINCT xmin::text) FROM dim") == [(20000, 1)]


def test_rows_that_fail_a_check_use_up_no_keys_or_transactions(db):
    db.run(f"{TABLES}; {DIMENSION.format(CONFIRMED)}")
    feed = many(5000, "CASE g % 10 WHEN 0 THEN 'Atlantis' END")
    assert db.run(load_call(feed, ", rejects => 'bad'")) == [(4500, 0, 0, 0, 0, 500)]
    assert db.run("SELECT max(sk), count(DISTINCT xmin::text) FROM dim") == [(4500, 1)]


def test_bad_rows_of_a_long_history_do_not_have_it_read_again(db):
    db.run(f"{TABLES}; {DIMENSION.format(CONFIRMED)}; {TRIGGER}")
    feed = """SELECT 1 AS code, g AS phone, g AS since,
                     CASE g % 10 WHEN 0 THEN 'Atlantis' ELSE g::text END AS city
              FROM generate_series(1, 500) g"""
    for counts in ((1, 449, 0, 0, 0, 50), (0, 0, 0, 450, 0, 50)):
        assert db.run(load_call(feed, ", rejects => 'bad'")) == [counts]
    assert db.value("SELECT rows_fetched FROM lookupjoin.stats") <= 2 * 450


def test_a_few_rows_ask_for_their_members(db):
    db.run(f"{TABLES}; {DIMENSION.format('batch_size => 30')}")
    db.run(f"{load_call(many(30000))}; ANALYZE dim; SELECT lookupjoin.reset_stats()")
    feed = many(100, "CASE g % 2 WHEN 0 THEN 'Oslo' END", 2)
    assert db.run(load_call(f"{feed} UNION ALL {many(10, since=3)}")) == [
        (0, 55, 0, 55, 0, 0)
    ]
    assert db.run("SELECT requests, rows_fetched FROM lookupjoin.stats") == [(4, 100)]


def test_a_few_rows_without_versions_ask_by_key_and_start(db):
    db.run(
        f"""{TABLES}; INSERT INTO dim (code, since)
            SELECT g % 10, g FROM generate_series(1, 30000) g; ANALYZE dim;
        SELECT lookupjoin.create_lookup('customer', key => 'code', range => 'since',
            source => 'dim', writable => true, columns => 'city, phone')"""
    )
    assert db.run(load_call(many(3))) == [(2, 0, 1, 0, 0, 0)]
    assert db.value("SELECT rows_fetched FROM lookupjoin.stats") == 1
