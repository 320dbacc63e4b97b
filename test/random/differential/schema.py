"""Random tables for the differential tester.

Every relation has the same columns: id (unique), a and b (keys, each from one family
of comparable types), c (an integer key), v (a small number) and pad (text, at times
huge). What varies is the types, the data, and how the rows are stored.
t0 is always a plain table, t1 a foreign one, and t2 a partitioned one.
r0 and r1 are foreign tables of t1's server, and `owned` is under a tenant's policy.
"""

import itertools
import random
import re
from collections import namedtuple

from . import mismatch, remote
from .events import Events
from .remote import ABROAD, BEHIND, COLUMNS, NOT_ABROAD, abroad, foreign_table

# Remote sessions are in UTC.
SESSION = "SET search_path = round, public; SET timezone = 'JST-9'; SET app.tenant = 0"
NEW_SCHEMA = ["DROP SCHEMA IF EXISTS round CASCADE", "CREATE SCHEMA round", SESSION]

# Both databases have these.
TYPES = """
CREATE EXTENSION citext;
CREATE DOMAIN whole AS int CHECK (VALUE > -100000);
CREATE DOMAIN label AS varchar;
CREATE TYPE pair AS (n numeric, t text);
CREATE TYPE colour AS ENUM ('c0', 'c1', 'c2', 'c3', 'c4', 'c5', 'c6', 'c7', 'c8', 'c9');
"""
# Objects that every round shares. The tester runs as a role that row security binds.
PRELUDE = """
CREATE EXTENSION dblink;
CREATE EXTENSION lookupjoin;
CREATE TABLE wide WITH (autovacuum_enabled = off) AS
  SELECT n AS id, n % 1000 AS c, n % 8 AS v, md5(n::text) AS pad
  FROM generate_series(0, 29999) n;
CREATE TABLE indexed WITH (autovacuum_enabled = off) AS TABLE wide;
CREATE UNIQUE INDEX ON indexed (id);
ANALYZE wide, indexed;
GRANT SELECT ON wide, indexed TO PUBLIC;
CREATE FUNCTION same(anyelement) RETURNS anyelement
  LANGUAGE plpgsql STABLE PARALLEL SAFE AS 'BEGIN RETURN $1; END';
CREATE FUNCTION volatile_same(anyelement) RETURNS anyelement
  LANGUAGE plpgsql VOLATILE AS 'BEGIN RETURN $1; END';
CREATE FUNCTION fails() RETURNS boolean
  LANGUAGE plpgsql STABLE AS $$BEGIN RAISE 'stock never gets here'; END$$;
CREATE FUNCTION nonzero(int) RETURNS boolean
  LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 <> 0; END';
CREATE FUNCTION copy_to_t1() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN INSERT INTO t1 (id, c, v) VALUES (NEW.id, NEW.c, NEW.v); RETURN NULL; END';
CREATE FUNCTION noise(length int) RETURNS text LANGUAGE sql
  RETURN (SELECT string_agg(md5(n::text), '') FROM generate_series(1, length / 32) n);
"""
CASELESS = """CREATE COLLATION caseless
  (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
"""

# A key is one of `odd`, or a number in one of `spellings`, which may differ but be equal.
# No cast in `casts` fails on any key.
Family = namedtuple("Family", "types odd spellings casts", defaults=[()])

_WORDS = [
    "",
    " ",
    "a",
    "A",
    "a ",
    "o'n",
    'q"',
    "b\\",
    "{x,y}",
    "NULL",
    "é",
    "É",
    NOT_ABROAD,
    "x" * 60,
]
_TEXTS = ["text", "varchar", "bpchar", "char(3)", "varchar(2)"]
_NUMBERS = ["bigint", "numeric", "float8", "float4"]
FAMILIES = [
    Family(
        ["int", "smallint", "bigint", "whole"],
        ["-1", "32767", "-32768"],
        ["{}"],
        _NUMBERS,
    ),
    Family(
        ["int", "bigint", "numeric", "float8"], ["-1", "2147483647"], ["{}"], _NUMBERS
    ),
    Family(
        ["bigint"],
        [str(2**63 - 1), str(-(2**63)), str(2**32), "0"],
        ["{}0000000000"],
    ),
    Family(
        ["numeric", "numeric(12, 3)"],
        ["NaN", "0", "0.00", "1e3", "1000"],
        ["{}.5", "{}.50"],
        ["numeric(12, 0)", "float8"],
    ),
    Family(
        ["float8", "float4"],
        ["NaN", "0", "-0", "Infinity", "0.1", "1e-30"],
        ["{}.25"],
        ["float4", "float8"],
    ),
    Family(["text", "varchar", 'text COLLATE "C"', "label"], _WORDS, ["k{}"], _TEXTS),
    Family(
        ["text"], ["y" * 2500, "y" * 2500 + "z"], ["a long prefix that all keys share {}"]
    ),
    Family(
        ["text", "name", "varchar(60)", "char(60)", "bpchar"],
        _WORDS,
        ["k{}", "k{} "],
        _TEXTS,
    ),
    Family(["citext"], _WORDS, ["k{}", "K{}"], ["text"]),
    Family(
        ["date", "timestamp", "timestamptz"],
        ["infinity", "0044-03-15 BC"],
        ["J24{:05}"],
        ["date", "timestamp", "timestamptz"],
    ),
    Family(["timestamp", "timestamptz"], ["-infinity"], ["2020-01-01 00:00:00.{:06}"]),
    Family(["interval"], ["1 day", "24 hours", "1 mon", "30 days"], ["{} min"]),
    Family(["uuid"], [], ["{:032}"]),
    Family(["bytea"], ["", "\\x00", "\\x0000", "\\x275c"], ["\\x{:06}"]),
    Family(["boolean"], ["true"], ["false"]),
    Family(["int[]"], ["{}", "{NULL}", "{{1},{2}}", "[0:0]={1}"], ["{{{}}}"]),
    Family(["jsonb"], ["null", "[]", '"a"'], ['{{"n": {}}}', '{{"n": {}.0}}']),
    Family(["pair"], ["(,)", "(1,)", '(1,"")'], ["({},x)", "({}.0,x)"]),
    Family(["colour"], [f"c{n}" for n in range(1, 10)], ["c0"]),
    Family(["numrange"], ["empty", "(,)"], ["[0,{}]", "[0.0,{}]"]),
    Family(["inet"], ["::1", "10.0.0.0/8", "10.0.0.0"], ["2001:db8::{}"]),
    Family(["oid"], ["4294967295"], ["{}"]),
    Family(["money"], ["-1"], ["{}"]),  # has no hash function
]
CASELESS_FAMILY = Family(
    ["text COLLATE caseless", "varchar COLLATE caseless"], _WORDS, ["k{}", "K{}"]
)

_THIRDS = [f"WITH (MODULUS 3, REMAINDER {n})" for n in range(3)]
BOUNDS = {  # None is the default partition
    "HASH (c)": _THIRDS,
    "HASH (a)": _THIRDS,
    "HASH (c, a)": _THIRDS,
    "RANGE (c)": ["FROM (MINVALUE) TO (3)", "FROM (3) TO (15)", None],
    "RANGE (c, id)": ["FROM (1, 9) TO (4, MAXVALUE)", None],
    "LIST (c)": ["IN (1, NULL)", "IN (0, 2, 4, 6)", None],
    "LIST ((id % 2))": ["IN (0)", "IN (1)"],
}


# How many keys there are, how many rows a table has and how wide they are, and the
# chances of a key that is odd, NULL, or the most common one.
Size = namedtuple("Size", "name keys rows widths odd nulls skews")
SMALL = Size(
    "small",
    [8, 20, 40],
    [0, 1, 5, 12, 12, 20, 20, 30, 30, 30, 45],
    [4, 4, 40, 1900, 6000],
    0.3,
    [0, 0.03, 0.2],
    [0, 0, 0, 0.4],
)
LARGE = Size(
    "large", [300, 2000], [40, 400, 1200], [4, 300], 0.02, SMALL.nulls, [0, 0, 0, 0.05]
)
HUGE = Size(
    "huge",
    [1000, 9999, 9999],
    [4000, 8000, 20000],
    [4, 40],
    0.002,
    [0, 0.01],
    [0, 0, 0.005],
)
LOCAL_ROWS = {"t0": [2, 3, 5], "t5": [20, 100], "t6": [1000, 3000]}  # beside huge tables
NEIGHBOUR_ROWS = {"r0": [5, 20, 50], "r1": [200, 2000]}  # likewise
EVENT_ROWS = {"small": 250, "large": 1200, "huge": 6000}
REMOTE_PARTITIONINGS = ["HASH (c)", "RANGE (c)", "RANGE (c, id)", "LIST (c)"]
QUOTIENTS = "SELECT id::text AS k, id, c, 12 / (v / 5) AS v"  # fails if v < 5
KINDS = ["plain", "analyzed", "estimate"]  # how the planner knows of a foreign table


def size_of(seed):
    return {3: HUGE, 7: LARGE}.get(seed % 8, SMALL)


def literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


class Schema:
    """The relations of one round, and the script that makes them."""

    def __init__(self, seed, has_icu, storage):
        self.storage = storage
        self.random = random.Random(seed)
        self.size = size_of(seed)
        families = FAMILIES + [CASELESS_FAMILY] * has_icu
        if self.size is HUGE:  # a handful of keys would make every join enormous
            families = [family for family in families if "{" in family.spellings[0]]
        self.families = {
            "a": self.random.choice(families),
            "b": self.random.choice(families),
            "c": FAMILIES[0],
        }
        self.distinct_keys = self.random.choice(self.size.keys)
        hashable = self.families["a"].types != ["money"]
        self.partition_keys = [key for key in BOUNDS if hashable or "a" not in key]
        self.partitioning = self.random.choice(self.partition_keys)
        self.relations, self.tables = [], []
        self.local_tables = ["t0", "owned"]
        self.updatable = []  # tables whose rows all have a ctid of their own
        self.descriptions = {}  # of the tables with foreign parts
        self.servers = {}  # of the foreign tables
        self.heaps = {}  # the rows of the plain tables
        self.policies = {"owned": "own"}
        self.script = [
            f"SELECT dblink_connect('{ABROAD}', '{ABROAD}')",
            abroad(["SET client_min_messages = warning", *NEW_SCHEMA]),
            *NEW_SCHEMA,
        ]
        if self.size is HUGE:
            self._huge_tables()
        else:
            self._tables()
        self._neighbours()
        self._tenants()
        for name, rows in self.heaps.items():
            self.script += storage.convert(
                self.random, name, rows, self.policies.get(name)
            )
        for number in range(2):
            self._view(f"v{number}")
            self._guarded(f"g{number}", ["t1", self.random.choice(self.tables)][number])
        self._shards()
        self._journal()
        self.script += mismatch.script(self.random)
        self.script += remote.delicate_views(
            self.random, 40 if self.size is SMALL else 4000
        )
        self.events = Events(self.random, EVENT_ROWS[self.size.name], self.kind_of_t1)
        self.descriptions["events"] = f"{self.kind_of_t1}, table"
        self.script += [
            *self.events.script,
            SESSION,
            f"SELECT dblink_disconnect('{ABROAD}')",
            "GRANT USAGE ON SCHEMA round TO PUBLIC",
            "GRANT ALL ON ALL TABLES IN SCHEMA round TO PUBLIC",
        ]

    def describe(self, sql):
        """What lies behind the foreign tables that some statements name."""
        names = [name for name in self.descriptions if re.search(rf"\b{name}\b", sql)]
        return "; ".join(f"{name}: {self.descriptions[name]}" for name in names) or "none"

    def _chance(self, probability):
        return self.random.random() < probability

    def _tables(self):
        stores = [self._heap, self._foreign, self._partitioned, self._partitioned]
        stores += self.random.choices(
            [self._heap, self._foreign, self._inherited, self._secured], k=3
        )
        if not self.storage.is_stock:
            stores[3:5] = [self._heap] * 2
        for number, store in enumerate(stores):
            (kind,) = self.random.choices(KINDS, [3, 6, 1])
            self._table(f"t{number}", store, self.size.rows, kind)

    def _huge_tables(self):
        """A huge foreign table of each kind, a sharded one, and local ones to join."""
        kinds = itertools.cycle(self.random.sample(KINDS, 3))
        for name, counts in LOCAL_ROWS.items():
            kind = "plain" if self._chance(0.1) else "analyzed"
            self._table(name, self._heap, counts, kind)
        stores = [self._foreign, self._partitioned, self._foreign, self._foreign]
        for number, store in enumerate(stores, 1):
            kind = self.random.choice(KINDS) if number == 2 else next(kinds)
            self._table(f"t{number}", store, self.size.rows, kind)
        self.relations.append("t0")
        self.local_tables += ["t5", "t6"]

    def _neighbours(self):
        """With t1 and any others of its server, they make statements to send whole."""
        for name, counts in NEIGHBOUR_ROWS.items():
            alike = self._chance(0.7) or self.servers["t1"] == "abroad"
            kind = self.kind_of_t1 if alike else self.random.choice(KINDS)
            counts = counts if self.size is HUGE else self.size.rows
            self._table(name, self._foreign, counts, kind)
            self.relations.remove(name)
        server = self.servers["t1"]
        self.neighbours = [t for t in self.tables if self.servers.get(t) == server]

    def _tenants(self):
        counts = LOCAL_ROWS["t5"] + [400] if self.size is HUGE else self.size.rows[-3:]
        self._table("owned", self._heap, counts, "analyzed")
        self.relations.remove("owned")
        self.script += [
            "ALTER TABLE owned ENABLE ROW LEVEL SECURITY",
            "CREATE POLICY own ON owned"
            " USING (current_setting('app.tenant') IN (abs(id % 2)::text, 'all'))",
            "CREATE TABLE audit (id int)",
            foreign_table("audit0", "id int", self.servers["t1"], "audit"),
            foreign_table("audit1", "id int", "loopback1", "audit"),
            abroad(["CREATE TABLE audit (id int)"]),
        ]

    def _key(self, family, nulls, skew):
        if self._chance(nulls):
            return None
        if family.odd and self._chance(self.size.odd):
            return self.random.choice(family.odd)
        number = 1 if self._chance(skew) else self.random.randrange(self.distinct_keys)
        return self.random.choice(family.spellings).format(number)

    def _pad(self, width):
        if self._chance(0.1):
            return "NULL"
        if width > 1000 and self._chance(0.03):
            return self.random.choice(["noise(70000)", "repeat('z', 70000)"])
        return f"repeat('{self.random.randrange(10)}', {self.random.randint(0, width)})"

    def _rows(self, count):
        nulls = self.random.choice(self.size.nulls)
        skew = self.random.choice(self.size.skews)
        width = self.random.choice(self.size.widths)
        for row in self.random.sample(range(count), count):
            keys = (
                literal(self._key(self.families[column], nulls, skew)) for column in "abc"
            )
            small = literal(self.random.choice([None, *range(8)]))
            yield f"({row}, {', '.join(keys)}, {small}, {self._pad(width)})"

    def _table(self, name, store, counts, kind):
        # Of the table in the making: its foreign parts' forms, and what follows its load.
        self.kind, self.forms, self.after_load = kind, [], []
        keys = [
            f"{column} {self.random.choice(self.families[column].types)}"
            for column in "abc"
        ]
        store(name, ["id int NOT NULL", *keys, "v int", "pad text"])
        count = self.random.choice(counts)
        if rows := ", ".join(self._rows(count)):
            if any(form.name == "abroad" for form in self.forms):
                rows = rows.replace(NOT_ABROAD, "e")
            self.script.append(f"INSERT INTO {name} ({', '.join(COLUMNS)}) VALUES {rows}")
        self.script += self.after_load
        if all(form.has_ctid for form in self.forms):
            self.updatable.append(name)
        if self.forms:
            self.descriptions[name] = ", ".join([kind, *(f.name for f in self.forms)])
        if name == "t1":
            self.kind_of_t1 = kind
        if kind == "analyzed":
            self.script.append(f"ANALYZE {name}")
        if store in (self._heap, self._secured):
            self.heaps[name] = count
        self.relations.append(name)
        self.tables.append(name)

    def _heap(self, name, columns, indexed=True):
        """A table with its columns in any order, a dropped one, and some indexes."""
        shuffled = ", ".join(self.random.sample(columns + ["gone int"], 7))
        # Statistics must not change between the runs of one case.
        self.script.append(
            f"CREATE TABLE {name} ({shuffled}) WITH (autovacuum_enabled = off)"
        )
        self.script.append(f"ALTER TABLE {name} DROP gone")
        # A B-tree takes equal bpchar values to have equal bytes, and fails an assertion
        # where their padding differs.  One with an included column makes no such claim.
        include = " INCLUDE (id)" * any("bpchar" in column for column in columns)
        for index in (
            "UNIQUE INDEX ON {} (id)",
            "INDEX ON {} (a)" + include,
            "INDEX ON {} (c, b)" + include,
            "INDEX ON {} USING hash (c)",
            "INDEX ON {} USING brin (c)",
        ):
            if indexed and self._chance(0.6 if self.size is HUGE else 0.4):
                self.script.append("CREATE " + index.format(name))

    def _foreign(self, name, columns):
        form, server = self._form_and_server(name)
        self.forms.append(form)
        self.servers[name] = server
        huge = self.size is HUGE
        relation = self._remote_relation(name, columns, form.name)
        fetch = f", fetch_size '{1000 if huge else 3}'"
        extra = self.random.choice(["", "", fetch, ", async_capable 'true'"])
        extra += ", use_remote_estimate 'true'" * (self.kind == "estimate")
        extra += ", batch_size '500'" * huge
        self.script.append(
            foreign_table(name, ", ".join(columns), server, relation, extra)
        )

    def _form_and_server(self, name):
        forms = [form for form in remote.FORMS if form.insertable or name != "t1"]
        server = f"loopback{int(self._chance(0.3 if self.size is HUGE else 0.5))}"
        if "_" in name:  # a row lock asks for the ctid of every partition's rows
            forms = [form for form in forms if form.name not in ("view", "computed")]
        if name in NEIGHBOUR_ROWS:
            server = self.servers["t1"]
            forms = [f for f in forms if (f.name == "abroad") == (server == "abroad")]
        elif self.kind == "estimate":  # stock would send keys that cannot be spelt there
            forms = [form for form in forms if form.name != "abroad"]
        (form,) = self.random.choices(forms, [form.weight for form in forms])
        return form, "abroad" if form.name == "abroad" else server

    def _remote_relation(self, name, columns, form):
        """Make what lies behind a foreign table.  Returns the relation to load."""
        table, front, start = f"{name}_remote", f"{name}_front", len(self.script)
        if form == "partitioned":
            key = self.random.choice(REMOTE_PARTITIONINGS)
            self._partitions(table, columns, key, [self._heap])
        else:
            self._heap(table, columns, indexed=form != "unindexed")
        analyze = [f"ANALYZE {table}"] * (not self._chance(0.1))
        if form == "abroad":
            self.script[start:] = [abroad(self.script[start:])]
            analyze = [abroad([statement]) for statement in analyze]
        self.after_load += analyze
        if form == "view":
            self.script.append(f"CREATE VIEW {front} AS TABLE {table}")
        elif form == "chained":
            batches = ", batch_size '500'"
            self.script.append(
                foreign_table(front, ", ".join(columns), BEHIND, table, batches)
            )
        elif form == "computed":
            body = self.random.choice(remote.COMPUTED).format(table)
            self.after_load += [
                f"CREATE VIEW {front} AS {body}",
                f"ALTER FOREIGN TABLE {name} OPTIONS (SET table_name '{front}')",
            ]
        return front if form in ("view", "chained") else table

    def _partitioned(self, name, columns, key=None):
        """A round's partitioned tables share their bounds, to join partitionwise."""
        stores = [self._heap] + [self._foreign] * self._chance(0.3)
        if self.size is HUGE:
            stores += [self._foreign] * 4
        if key is None:
            key = self.partitioning
            columns = ["c int" if c.startswith("c ") else c for c in columns]
            stores += [self._subpartitioned] * self._chance(0.2)
        self._partitions(name, columns, key, stores)

    def _partitions(self, name, columns, key, stores):
        self.script.append(
            f"CREATE TABLE {name} ({', '.join(columns)}) PARTITION BY {key}"
        )
        for number, bound in enumerate(BOUNDS[key]):
            part = f"{name}_{number}"
            self.random.choice(stores)(part, columns)
            bound = f"FOR VALUES {bound}" if bound else "DEFAULT"
            self.script.append(f"ALTER TABLE {name} ATTACH PARTITION {part} {bound}")

    def _subpartitioned(self, name, columns):
        self._partitioned(name, columns, self.random.choice(self.partition_keys))

    def _inherited(self, name, columns):
        self._heap(name, columns)
        self._heap(f"{name}_child", columns)
        self.script += [
            f"ALTER TABLE {name}_child INHERIT {name}",
            f"CREATE RULE split AS ON INSERT TO {name} WHERE NEW.id % 2 = 0 DO INSTEAD"
            f" INSERT INTO {name}_child ({', '.join(COLUMNS)})"
            f" SELECT {', '.join('NEW.' + c for c in COLUMNS)}",
        ]

    def _secured(self, name, columns):
        self._heap(name, columns)
        self.policies[name] = "some_rows"
        policy = self.random.choice(
            ["id % 3 <> 0", "same(id) % 4 <> 1", "id NOT IN (SELECT id * 2 FROM t0)"]
        )
        self.script += [
            f"ALTER TABLE {name} ENABLE ROW LEVEL SECURITY",
            f"CREATE POLICY some_rows ON {name} USING ({policy}) WITH CHECK (true)",
        ]

    def _view(self, name):
        kind = self.random.choice(
            [
                "VIEW {}",
                "VIEW {} WITH (security_barrier)",
                "VIEW {} WITH (security_invoker)",
                "MATERIALIZED VIEW {}",
            ]
        )
        if not self.storage.is_stock:  # TimescaleDB alone may crash in making one
            kind = kind.removeprefix("MATERIALIZED ")
        body = self.random.choice(
            [
                "SELECT id, a, b, c, v, pad FROM {0} WHERE id % 5 <> 0",
                "SELECT id, a, b, c::bigint + 1 AS c, coalesce(v, 3) AS v, pad FROM {0}",
                "SELECT x.id, x.a, y.b, y.c, x.v, y.pad FROM {0} x LEFT JOIN {1} y"
                " USING (id)",
            ]
        )
        self.script.append(
            f"CREATE {kind.format(name)}"
            f" AS {body.format(*self.random.sample(self.tables, 2))}"
        )
        self.relations.append(name)

    def _guarded(self, name, table):
        """Views whose filter keeps a division by zero away, and a lookup over them."""
        guard = self.random.choice(["nonzero(v / 5)", "nonzero(v / 5)", "v >= 5"])
        barrier = self.random.choice(["", " WITH (security_barrier)"])
        self.script += [
            f"CREATE VIEW {name}_barrier WITH (security_barrier) AS"
            f" SELECT id, c, v / 5 AS v FROM {table} WHERE {guard}",
            f"CREATE VIEW {name}{barrier} AS {QUOTIENTS} FROM {table} WHERE {guard}",
            f"SELECT lookupjoin.create_lookup('{name}_named', key => 'k',"
            f" source => '{name}', mode => 'cached')",
        ]

    def _shards(self):
        """t2, beside a shard that fails whoever reads it."""
        self.script += [
            "CREATE TABLE shards (LIKE t2) PARTITION BY RANGE (id)",
            "ALTER TABLE shards ATTACH PARTITION t2 FOR VALUES FROM (0) TO (MAXVALUE)",
            "CREATE FOREIGN TABLE shard_gone PARTITION OF shards"
            " FOR VALUES FROM (MINVALUE) TO (0) SERVER loopback0"
            " OPTIONS (table_name 'gone')",
        ]

    def _journal(self):
        self.script += [
            "CREATE TABLE journal (id int, c int, v int)",
            "CREATE TRIGGER copy AFTER INSERT ON journal"
            " FOR EACH ROW EXECUTE FUNCTION copy_to_t1()",
        ]
