"""load() against a plain model with random feeds, and beside other connections."""

import random
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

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
    def __init__(self, confirms, keeps_empty):
        self.confirms, self.keeps_empty = confirms, keeps_empty
        self.versions, self.empty, self.phone = [], [], None

    def at(self, point):
        held = (v for v in self.versions if v.since <= point < (v.until or NO_END))
        return next(held, None)

    def next_start(self, point):
        return min((v.since for v in self.versions if v.since > point), default=None)

    def seen_after(self, point):
        versions = self.versions + self.empty if self.confirms else []
        return [v for v in versions if v.seen > point]

    def is_late(self, point, as_of):
        last = max((v.since for v in self.versions), default=0)
        if last > point and not 0 < as_of <= point:
            return True
        return bool(self.seen_after(max(point, as_of)))

    def cut(self, point, as_of=0):
        """Leaves nothing valid at a point.  Returns where the gap ends."""
        held = self.at(point)
        if held is None:
            gone = [v.seen for v in self.seen_after(max(point, as_of)) if v.since > point]
            return self.next_start(point) or max(gone, default=None)
        if self.confirms and max(point, as_of) < held.seen < (held.until or NO_END):
            self.add(replace(held, since=held.seen))
            held.until = held.seen
        end, held.until = held.until, point
        if held.since == point:
            self.versions.remove(held)
        return end

    def add(self, version):
        self.empty = [v for v in self.empty if v.since != version.since]
        self.versions.append(version)

    def end(self, point, as_of=NO_END):
        held = self.at(point)
        self.cut(point)
        if held and held.since == point and self.keeps_empty:
            held.seen = max(held.seen, min(point, as_of))
            self.empty.append(held)
        return held is not None

    def close(self, as_of):
        """Returns whether that changes anything."""
        closed = self.at(as_of) is not None and self.end(as_of)
        later = [v for v in self.versions if v.since > as_of]
        withdrawn = [v for v in later if (v.seen <= as_of if self.confirms else closed)]
        for version in withdrawn:
            self.end(version.since, as_of)
        return closed or bool(withdrawn)

    def see(self, city, point, as_of):
        held, first_seen = self.at(point), min(point, as_of or point)
        if held and held.city == city:
            held.seen = max(held.seen, first_seen if held.since == point else point)
            return "unchanged"
        ended = [v for v in self.empty if v.since == point <= v.seen and v.city == city]
        if ended and self.confirms and not held and not as_of:
            return "unchanged"
        outcome = "versioned" if self.versions else "inserted"
        outcome = "overwritten" if held and held.since == point else outcome
        if outcome == "overwritten" and held.seen >= (held.until or NO_END):
            first_seen = held.seen if held.seen > as_of else first_seen
        self.add(Version(city, point, self.cut(point, as_of), first_seen))
        return outcome

    def load(self, rows, as_of, superseded):
        """Takes (since, city, phone) in order, and as_of if the load is complete."""
        self.phone = self.phone if self.versions or self.empty else rows[0][2]
        at_as_of = max((row for row in rows if row[0] <= as_of), default=None)
        outcomes = []
        for row in rows:
            since, city, phone = row
            if since in superseded:
                outcomes.append("unchanged")
                continue
            outcomes.append(self.see(city, since, as_of))
            may_overwrite = not self.is_late(since, as_of)
            held = self.at(as_of)
            if row is at_as_of and not (superseded and held and held.city != city):
                restated = self.see(city, as_of, as_of)
                outcomes[-1] = min(outcomes[-1], restated, key=COUNTS.index)
                may_overwrite |= not self.is_late(as_of, as_of)
            may_overwrite &= row is rows[-1] and not superseded
            if may_overwrite and self.phone != phone:
                self.phone = phone
                outcomes[-1] = outcomes[-1].replace("unchanged", "overwritten")
        return outcomes


def number(text):
    return int(text) if text and text.isdigit() else None


def closes(feed, complete):
    return complete and all(row[0] is None or row[0].isdigit() for row in feed)


class Model:
    def __init__(self, confirms, keeps_empty=True):
        self.confirms = confirms
        self.members = defaultdict(lambda: Member(confirms, keeps_empty))

    def is_late(self, feed, as_of):
        members = self.members.values()
        later = [v.seen > as_of for m in members for v in m.versions if not v.until]
        again = any(v.seen > v.since for m in members for v in m.seen_after(as_of))
        known = {code for code, m in self.members.items() if m.versions or m.empty}
        codes = {number(row[0]) for row in feed if row[3] is None or number(row[3])}
        new = codes - known - {None}
        return self.confirms and 2 * sum(later) + again > len(later) + len(new)

    def load(self, feed, complete, as_of):
        """Returns the counts, and the rejected rows."""
        twins, good = defaultdict(list), defaultdict(list)
        counts, rejected = Counter(), []
        late = complete and self.is_late(feed, as_of)
        later = {
            code: {v.since for v in member.seen_after(as_of)}
            for code, member in (self.members.items() if late else ())
        }
        for row in feed:
            twins[number(row[0]), as_of if row[3] is None else number(row[3])].append(row)
        for (code, since), rows in twins.items():
            values = {row[1:3] for row in rows}
            if None in (code, since) or len(values) > 1:
                rejected += rows
            elif since not in later.get(code, ()) and (
                rows[0][1] == "Atlantis"
                or (late and self.would_open(code, max(since, as_of)))
            ):
                rejected += rows
            else:
                good[code].append((since, *values.pop()))
                counts["unchanged"] += len(rows) - 1
        for code, rows in good.items():
            seen = later.get(code, set())
            arguments = (as_of if complete else 0, seen)
            counts.update(self.members[code].load(sorted(rows), *arguments))
        absent = set(self.members) - {code for code, _ in twins}
        for code in absent if closes(feed, complete) else ():
            counts["closed"] += self.members[code].close(as_of)
        counts["rejected"] = len(rejected)
        return tuple(counts[name] for name in COUNTS), Counter(rejected)

    def would_open(self, code, point):
        return all(v.until and v.until <= point for v in self.members[code].versions)

    def rows(self):
        return sorted(
            (code, v.since, v.until, v.city, member.phone, v.until is None)
            + ((v.seen,) if member.confirms else (None,))
            for code, member in self.members.items()
            for v in member.versions + member.empty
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
               ORDER BY 1, 2"""


def nights(chance):
    """Each has an as_of, which is odd and so no row's own start, or none."""
    for night, count in enumerate((700, 3, 1500, 300, 10, 900, 400, 5)):
        complete = night in (3, 5, 6)
        as_of = 41 + 10 * night - chance.choice([0, 0, 24]) if night % 4 else None
        feed = random_feed(chance, count, night)
        feed = [row for row in feed if row[0] != "x" or night not in (3, 5)]
        yield feed, complete, as_of
    for as_of in (301, 321, 311, 331):
        feed = random_feed(chance, 400, 30)
        yield [row for row in feed if row[0] != "x"], True, as_of


# The lookup lacks this column.
NOTE = "ALTER TABLE dim ADD note int"
LOST_NOTES = "SELECT FROM dim GROUP BY code HAVING count(note) NOT IN (0, count(*))"
END = """SELECT lookupjoin.end_version(NULL::customer, code, since)
         FROM unnest(%s::int[], %s::int[]) ends (code, since)"""


def end_some(db, model, chance):
    """At the start of a version, which may be the member's only one."""
    members = [item for item in model.members.items() if item[1].versions]
    ends = [(code, chance.choice(m.versions).since) for code, m in members[::7]]
    db.run(END, *map(list, zip(*ends)))
    for code, since in ends:
        model.members[code].end(since)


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
    db.run(NOTE)
    model = Model(CONFIRMED in options, keeps_empty=not simple)
    chance = random.Random(f"{options}{has_trigger}")
    for feed, complete, as_of in nights(chance):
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
        assert not db.run(LOST_NOTES)
        db.run("UPDATE dim SET note = code")
        end_some(db, model, chance)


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
    db.run(f"{TABLES}; {DIMENSION.format(options)}; {NOTE}")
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
            db.run(f"UPDATE dim SET note = 100 * since + {night} WHERE note IS NULL")
            ends = "SELECT code, since FROM dim WHERE (code + since) %% 3 = %s"
            ends = db.run(f"{ends} OR code %% 10 = 0 ORDER BY 1, 2", night)
            db.run(END, *map(list, zip(*ends)))
        tables.append(db.run(listing(options, "dim").replace("city", "city, note")))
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


CURRENT = "SELECT code, city, phone FROM dim WHERE latest AND until IS NULL ORDER BY 1"
PLACES = "SELECT ctid FROM dim ORDER BY sk"


def snapshots(chance, own_starts):
    """Members come, go and change, and a change may be backdated or a correction."""
    source = {}
    for as_of in range(10, 90, 10):
        for code in range(150):
            *_, since = source.get(code, (as_of - 15,))
            since = max(since, chance.choice([0, as_of - 15, as_of - 5, as_of]), 1)
            if chance.random() < 0.3:
                source[code] = (chance.choice("xyz"), chance.choice("12"), since)
            elif chance.random() < 0.2:
                source.pop(code, None)
        rows = sorted(source.items())
        yield as_of, [
            (str(code), city, phone, str(since) if own_starts else None)
            for code, (city, phone, since) in rows
        ]


def load_night(db, as_of, feed, complete=True):
    stage(db, feed)
    return dict(zip(COUNTS, db.run(LOAD, complete, as_of)[0]))


@pytest.mark.parametrize("own_starts", [False, True])
def test_any_order_of_complete_loads_gives_the_same_current_values(db, own_starts):
    db.run(f"{TABLES}; {NO_OVERLAP}; {DIMENSION.format(CONFIRMED)}")
    feeds = list(snapshots(random.Random(0), own_starts))
    latest = [(int(code), city, phone) for code, city, phone, _ in feeds[-1][1]]
    for seed in range(6):
        db.run("TRUNCATE dim")
        for night in random.Random(seed).sample(feeds, len(feeds)):
            load_night(db, *night)
            assert not db.run("SELECT FROM bad WHERE reject_reason !~ 'is late'")
        assert db.run(CURRENT) == latest


@pytest.mark.parametrize("own_starts", [False, True])
def test_an_earlier_complete_load_again_writes_nothing(db, own_starts):
    """But for a member that has since been said to have begun before it."""
    db.run(f"{TABLES}; {NO_OVERLAP}; {DIMENSION.format(CONFIRMED)}")
    feeds = list(snapshots(random.Random(1), own_starts))
    for night in feeds:
        assert load_night(db, *night)["rejected"] == 0
    places = "SELECT ctid FROM dim WHERE code = ANY (%s) OR NOT %s ORDER BY sk"
    for as_of, feed in feeds:
        present = [int(row[0]) for row in feed]
        db.run("BEGIN")
        before = db.run(places, present, own_starts)
        assert load_night(db, as_of, feed)["unchanged"] == len(feed)
        assert db.run(places, present, own_starts) == before
        db.run("ROLLBACK")


@pytest.mark.parametrize("seed", range(3))
def test_an_earlier_night_again_writes_only_what_a_late_row_has_hidden(db, seed):
    db.run(f"{TABLES}; {NO_OVERLAP}; {DIMENSION.format(CONFIRMED)}")
    feed = clean_feed(random.Random(seed), 200)
    random.Random(seed).shuffle(feed)
    shown = []
    for night in range(6):
        newest = db.value("SELECT coalesce(max(sk), 0) FROM dim")
        load_night(db, None, feed[night::6], False)
        stage(db, shown + feed[night::6])
        shown = db.run(
            """SELECT s.* FROM staged s JOIN dim d ON d.code = s.code::int
               WHERE int4range(d.since, until) @> s.since::int
                 AND d.city IS NOT DISTINCT FROM s.city
                 AND (d.sk <= %s OR d.seen >= s.since::int)""",
            newest,
        )
    assert len(shown) > 0.9 * len(feed)
    before = db.run(PLACES)
    for night in range(6):
        load_night(db, None, shown[night::6], False)
        assert db.run(PLACES) == before


@pytest.mark.parametrize("seed", range(3))
def test_feeds_of_some_columns_give_the_same_values_or_a_reject(db, seed):
    options = DIMENSION.replace(" overwrite => 'phone',", "").format(CONFIRMED)
    db.run(f"{TABLES}; {options}")
    chance = random.Random(seed)
    latest, doubted, loads = defaultdict(dict), set(), []
    for as_of, column in enumerate(["city", "phone"] * 3, 1):
        rows = {code: chance.choice("xy") for code in chance.sample(range(300), 100)}
        loads.append((as_of, column, rows))
        for code, value in rows.items():
            latest[code][column] = value
    for as_of, column, rows in chance.sample(loads, len(loads)):
        stage(db, [(str(code), value, value, None) for code, value in rows.items()])
        query = f"SELECT code, {column} FROM staged"
        db.run(load_call(query, f", as_of => {as_of}, rejects => 'bad'"))
        doubted |= {code for (code,) in db.run("SELECT code::int FROM bad")}
    assert 0 < len(doubted) < len(latest) - 100
    assert [row for row in db.run(CURRENT) if row[0] not in doubted] == [
        (code, values.get("city"), values.get("phone"))
        for code, values in sorted(latest.items())
        if code not in doubted
    ]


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


def test_many_absent_rows_are_deleted_by_one_statement(db):
    """But not an inferred one, nor one with no key, nor one whose row is rejected."""
    db.run(
        f"""{TABLES}; CREATE TABLE plain (code int UNIQUE, since int, inferred boolean);
        INSERT INTO plain SELECT nullif(g, 9), g, g = 8 FROM generate_series(1, 9000) g;
        SELECT lookupjoin.create_lookup('customer', key => 'code', source => 'plain',
            writable => true, inferred_flag => 'inferred', memory_limit => '64kB')"""
    )
    stage(db, [("1", "", "", "1"), ("2", "", "", "x"), ("9001", "", "", "1")])
    query = "SELECT code, since FROM staged"
    db.run("BEGIN; SELECT count(*) FROM customer")
    assert db.run(load_call(query, ", true, rejects => 'bad'")) == [(1, 0, 0, 1, 8996, 1)]
    scans = "SELECT idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'plain'"
    assert db.value(scans) < 10
    for table in ("plain", "customer"):
        listed = f"SELECT code FROM {table} WHERE code > 0 ORDER BY 1"
        assert db.run(listed) == [(1,), (2,), (8,), (9001,)]


def test_fact_loads_that_infer_in_two_dimensions_do_not_deadlock(db, connect):
    db.run(f"{TABLES}; CREATE TABLE other (LIKE dim INCLUDING ALL)")
    declare = DIMENSION.format("mode => 'cached'")
    db.run(declare + ";" + declare.replace("customer", "shop").replace("dim", "other"))
    facts = """SELECT (lookupjoin.get_or_infer(NULL::customer, c, 1)).code,
                      (lookupjoin.get_or_infer(NULL::shop, s, 1)).code, pg_sleep(0.002)
               FROM unnest(%s, %s) facts (c, s)"""
    db.run(facts, [0], [0])

    def work(seed):
        session, chance = connect(), random.Random(seed)
        for night in range(1, 30):
            codes = [0, 0, 0, 0, 3 * night, 3 * night + 1, 3 * night + 2]
            keys = [chance.choices(codes, k=4) for _ in range(2)]
            assert [row[:2] for row in session.run(facts, *keys)] == list(zip(*keys))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))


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


def test_the_recipe_for_a_csv_file_refuses_bad_rows(db):
    page = (Path(__file__).parents[2] / "docs/coming-from-etl.md").read_text()
    recipe = re.search(r"CREATE DOMAIN filled.*?\$\$\);", page, re.S)[0]
    db.run(f"{TABLES}; CREATE TABLE price_file (article text, name text, price text)")
    db.run(recipe)
    fill = "TRUNCATE price_file; INSERT INTO price_file VALUES (%s, 'Tea', %s)"
    db.run(fill, "tea", "-1.234.567,5")
    assert db.value("SELECT price FROM list_price") == -1234567.5
    for row in [("tea", "1.2.345"), ("tea", "1 2"), (" ", "1"), (None, None)]:
        db.run(fill, *row)
        with pytest.raises((psycopg2.DataError, psycopg2.IntegrityError)):
            db.run("TABLE list_price")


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
