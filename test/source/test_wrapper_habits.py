"""Keys against the bad habits of wrappers, which test/source/kv_fdw imitates."""

from collections import Counter, deque
from pathlib import Path

import psycopg2
import pytest
from joins import MODES, assert_same_rows, by_key, every_mode, use

STORED = 2000
PLAIN = [f"k{n}" for n in range(1, 21)]
AWKWARD = ["O'Brien", "') OR ('1' = '1", "b\\s", "é", "$key", 'q"', "x,y", "{a}"]
AWKWARD += ["two words", "", "NULL"]
JOIN = "SELECT key, value FROM main LEFT JOIN {} USING (key)"
PROBES = "SELECT key, (lookupjoin.get(NULL::l, key)).value FROM main"

# A named lookup's query.  The planner inlines the functions.
FILTERED = ["TABLE store", "SELECT * FROM everything()"]
PER_KEY = [
    "SELECT value FROM store WHERE key = $1",
    "SELECT (SELECT value FROM store WHERE key = $1)",
    "SELECT value FROM rows_of($1)",
]


@pytest.fixture(scope="module")
def library(installation):
    installation.install(Path(__file__).parent / "kv_fdw")


class Store:
    """The foreign table "store", and "main", which has the keys to ask it for."""

    def __init__(self, db, habits, wrapper="kv_fdw", key_type="text"):
        self.db = db
        db.connection.notices = deque()
        stored = "numeric" if key_type == "int" else "text"
        key = "n" if key_type == "int" else "'k' || n"
        db.run(
            f"""CREATE EXTENSION lookupjoin;
            CREATE FUNCTION {wrapper}_handler() RETURNS fdw_handler
                AS 'kv_fdw' LANGUAGE c;
            CREATE FOREIGN DATA WRAPPER kv HANDLER {wrapper}_handler;
            CREATE SERVER kv FOREIGN DATA WRAPPER kv;
            CREATE FOREIGN TABLE store (key {key_type}, value int)
                SERVER kv OPTIONS (habits '{habits}');
            CREATE TABLE kv_store (key {stored} PRIMARY KEY, value serial);
            INSERT INTO kv_store SELECT {key} FROM generate_series(1, {STORED}) n;
            CREATE TABLE main (key {key_type});
            CREATE FUNCTION everything() RETURNS SETOF store
                STABLE LANGUAGE sql AS 'TABLE store';
            CREATE FUNCTION rows_of(wanted {key_type}) RETURNS SETOF store
                STABLE LANGUAGE sql AS 'SELECT * FROM everything() WHERE key = wanted'"""
        )

    def add(self, keys):
        self.db.run("INSERT INTO kv_store SELECT unnest(%s)", keys)

    def ask_for(self, keys, type=None):
        cast = f"::{type}" if type else ""
        self.db.run(f"TRUNCATE main; INSERT INTO main SELECT unnest(%s){cast}", keys)
        self.db.run("ANALYZE main")
        self.expected = self.db.run(JOIN.format("(TABLE store OFFSET 0) s"))

    def visits(self, sql):
        """Check a query's rows, and count the store's gets and scans."""
        self.db.connection.notices.clear()
        assert_same_rows(self.db.run(sql), self.expected)
        return Counter(notice.split()[-1] for notice in self.db.connection.notices)

    def join(self, mode, **settings):
        use(self.db, mode, **settings)
        assert self.db.lookup_nodes(JOIN.format("store"), analyze=False)
        return self.visits(JOIN.format("store"))

    def declare(self, query, mode):
        self.db.run(
            """SELECT lookupjoin.create_lookup('l', 'key', query => %s, mode => %s,
                                               replace => true)""",
            *(query, mode),
        )

    def ask_in_every_way(self):
        for mode in MODES:
            self.join(mode)
        for query in FILTERED + PER_KEY:
            for mode in ("cached", "reload"):
                print(mode, query)
                self.declare(query, mode)
                self.visits(JOIN.format("l"))
                self.visits(PROBES)


@pytest.fixture
def new_store(db, library):
    return lambda *arguments, **options: Store(db, *arguments, **options)


@pytest.mark.parametrize("habits", ["", "rechecks"])
@pytest.mark.parametrize("mode, gets", [("reload", 40), ("cached", 20), ("auto", 20)])
def test_a_store_is_asked_key_by_key(new_store, habits, mode, gets):
    store = new_store(habits, key_type="int")
    store.ask_for([*range(20)] * 2)
    visits = store.join(mode)
    assert visits["get"] == gets
    assert visits["scan"] <= 1, "it takes one try to learn that the store ignores ORs"


@every_mode
def test_a_store_that_cannot_filter_is_not_scanned_for_each_key(new_store, mode):
    store = new_store("ignores_filters")
    store.ask_for(PLAIN * 2)
    assert store.join(mode, batch_size=2) in ({"scan": 1}, {"scan": 2})


@pytest.mark.parametrize("habits", ["takes_ors", "takes_arrays", "takes_arrays rechecks"])
@pytest.mark.parametrize("key_type", ["int", "text"])
def test_a_store_that_takes_either_kind_of_list_gets_many_keys(
    new_store, habits, key_type
):
    store = new_store(habits, key_type=key_type)
    store.ask_for([n if key_type == "int" else f"k{n}" for n in range(500)])
    assert store.join("cached") == {"get": 6}
    for query in FILTERED:
        store.declare(query, "cached")
        assert store.visits(JOIN.format("l")) == {"get": 6}


@pytest.mark.parametrize("habits", ["", "nulls_parameters", "frees_plans"])
def test_each_request_has_constants_and_a_plan_of_its_own(new_store, habits):
    store = new_store(habits)
    store.ask_for([*PLAIN, "absent"])
    assert store.join("reload") == {"get": 21}
    for query in FILTERED + PER_KEY:
        for mode in ("cached", "reload"):
            store.declare(query, mode)
            assert store.visits(PROBES) == {"get": 21}, (mode, query)


@pytest.mark.parametrize(
    "wrapper, habits",
    [
        ("kv_fdw", "takes_ors bares_quotes"),
        ("kv_fdw", "takes_arrays bares_quotes doubles_backslashes"),
        ("kv_fdw", "takes_ors doubles_backslashes nulls_parameters frees_plans"),
        ("sqlite_fdw", "takes_ors doubles_backslashes"),
        ("tds_fdw", "takes_ors doubles_backslashes nulls_parameters runs_to_plan"),
    ],
)
def test_awkward_keys_find_their_rows(new_store, wrapper, habits):
    store = new_store(habits, wrapper)
    store.add(AWKWARD)
    for key in AWKWARD:
        store.ask_for(["k1", "k2", key, "k3"])
        assert None not in dict(store.expected).values()
        store.ask_in_every_way()


@pytest.mark.parametrize("query", FILTERED + PER_KEY)
def test_an_awkward_key_does_not_make_reload_scan_for_the_others(new_store, query):
    store = new_store("bares_quotes")
    store.add(["O'Brien"])
    store.ask_for(["O'Brien", *PLAIN])
    store.declare(query, "reload")
    for sql in (PROBES, JOIN.format("l")):
        assert store.visits(sql) == {"scan": 1, "get": 20}


def test_a_fraction_that_is_read_as_an_integer_is_found(new_store):
    store = new_store("takes_ors drops_fractions", "mongo_fdw", "int")
    store.add([9001.5])
    store.ask_for([1, 9001, 2])
    assert dict(store.expected)[9001]
    store.ask_in_every_way()


@pytest.mark.parametrize(
    "wrapper, type, key, absent, withheld",
    [
        ("oracle_fdw", "text", "'k' || value", "", None),
        ("oracle_fdw", "char(8)", "'k' || value", "k0", None),
        ("oracle_fdw", "numeric", "value / 8.0", "-1", "NaN"),
        (
            "oracle_fdw",
            "timestamp",
            "date '2020-01-01' + value",
            "1999-01-01",
            "infinity",
        ),
        ("tds_fdw", "uuid", "md5(value::text)", "0" * 32, None),
        ("mongo_fdw", "name", "left(md5(value::text), 24)", "short", None),
    ],
)
def test_the_types_that_a_wrapper_passes_on(
    new_store, wrapper, type, key, absent, withheld
):
    store = new_store("takes_ors takes_arrays", wrapper)
    store.db.run(
        f"""ALTER TABLE kv_store ALTER key TYPE {type} USING ({key})::{type};
        ALTER FOREIGN TABLE store ALTER key TYPE {type};
        ALTER TABLE main ALTER key TYPE {type} USING NULL"""
    )
    keys = [key for (key,) in store.db.run("SELECT key::text FROM kv_store LIMIT 20")]
    store.ask_for([*keys, absent], type)
    assert store.join("cached") == {"get": 1}
    if withheld is not None:
        store.ask_for([*keys, withheld], type)
        assert store.join("cached") == {"scan": 1}


def test_an_object_id_is_asked_for_by_its_text(new_store):
    store = new_store("takes_ors", "mongo_fdw")
    store.add(["a" * 24])
    store.db.run("ALTER FOREIGN TABLE store ALTER key TYPE name")
    store.ask_for(["a" * 24, "A" * 24, "b" * 24, "short"])
    assert store.join("cached") == {"get": 1}


@pytest.mark.parametrize("wrapper", ["kv_fdw", "tds_fdw"])
def test_a_store_is_not_asked_for_its_size(new_store, wrapper):
    """It would be read whole for that.  Its plan scans it, and so may one load."""
    store = new_store("takes_ors runs_to_plan", wrapper)
    store.ask_for([f"k{n}" for n in range(1000)])
    visits = store.join("auto", batch_size=100)
    assert visits["get"] > 2
    assert visits["scan"] <= 2


@by_key
def test_a_prepared_join_plans_its_requests_anew(new_store, mode):
    store = new_store("takes_ors nulls_parameters")
    store.ask_for(PLAIN)
    use(store.db, mode)
    store.db.run(f"PREPARE joined AS {JOIN.format('store')}")
    for _ in range(2):
        assert set(store.visits("EXECUTE joined")) == {"get"}


def test_the_habits_do_harm_to_stock_postgresql(new_store):
    store = new_store("nulls_parameters bares_quotes doubles_backslashes frees_plans")
    store.add(["b\\s"])
    db = store.db
    assert db.run("SELECT FROM store WHERE key = 'b\\s'") == []
    assert db.run("SELECT FROM store WHERE key = (SELECT text 'k1')") == []
    with pytest.raises(psycopg2.errors.SyntaxError):
        db.run("SELECT FROM store WHERE key = 'O''Brien'")
    db.run("PREPARE twice AS TABLE store; EXECUTE twice")
    with pytest.raises(psycopg2.InternalError, match="freed"):
        db.run("EXECUTE twice")
