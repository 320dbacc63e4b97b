"""Keys whose equality at the source is not the one that the join asks for.

Each pair below is a column, k0 and so on, of several tables.  `odd` is foreign,
`odd_abroad` has the same rows in the other database, and `odd_chained` leads to `odd`.
`odd_read` holds the rows that they return, and `odd_keys` is joined to any of them.
Stock's answer on a foreign one depends on the plan once a condition on such a column goes
to the remote server.  So its cases send none, and their reference reads `odd_read`.
"""

from collections import namedtuple

from .remote import NOT_ABROAD, abroad, foreign_table

# The types of the remote column, the foreign column and the probing one; the key, made of
# the foreign column; the values stored; and the keys, where they are not the same.
Pair = namedtuple("Pair", "stored declared probing key values keys", defaults=[None])

_PADDED = ["a", "a  ", "b ", "ab", "ab  ", "A", "", " "]
_LONG = [*_PADDED, "abc", "x" * 63, "x" * 64]
_FLOATS = ["NaN", "Infinity", "-Infinity", "0", "-0", "0.1", "0.5", "16777217"]
_DOUBLES = [*_FLOATS, "1e-300", "1e300", "0.10000000149011612", "16777216"]
_INTEGERS = ["1", "2", "0", "-1"]
_OIDS = ["1", "2", "0", "4294967295"]
_DIGITS = ["1", "01", " 2", "+2", "0", "-0"]
_DECIMALS = ["1", "1.0", "1.04", "1.05", "1.1", "1.5", "2"]
_TIMES = [
    f"2024-01-01 {time}" for time in ("00:00", "09:00", "15:00", "09:00:00.4", "23:59")
]
_UUIDS = [f"{digit * 8}-0000-0000-0000-{0:012}" for digit in "1aA"] + ["1" * 32]
_ACCENTS = ["é", "É", "émile", "ÉMILE", "e", "E"]
_COLOURS = ["c1", "c2", "c3"]
_JSON = ['{"n": 1}', '{"n":1}', '{"n": 1.0}', "[]"]


def _cast(stored, cast, probing, *values):
    return Pair(stored, stored, probing, f"{{}}::{cast}" if cast else "{}", *values)


def _declared(declared, stored, *values):
    return Pair(stored, declared, declared, "{}", *values)


PAIRS = [
    _cast("text", "bpchar", "char(5)", _PADDED),
    _cast("text", "char(2)", "char(5)", _LONG, _PADDED),
    _cast("text", "varchar(2)", "text", _LONG),
    _cast("text", "name", "name", _LONG),
    _cast("text", "citext", "citext", _PADDED),
    _cast("text", "int", "int", _DIGITS),
    _cast("varchar", "", "char(5)", _PADDED),
    _cast("varchar", "bpchar", "bpchar", _PADDED),
    _cast("char(5)", "", "text", _PADDED),
    _cast("char(5)", "varchar", "varchar", _PADDED),
    _cast("citext", "text", "text", _PADDED),
    _cast("float4", "", "float8", _FLOATS, _DOUBLES),
    _cast("float4", "float8", "float8", _FLOATS, _DOUBLES),
    _cast("float8", "", "float4", _DOUBLES, _FLOATS),
    _cast("float8", "float4", "float4", _FLOATS),
    _cast("int", "oid", "oid", _INTEGERS, _OIDS),
    _cast("int", "text", "text", _INTEGERS, [*_DIGITS, "n/a"]),
    _cast("oid", "int", "int", _OIDS, _INTEGERS),
    _cast("oid", "int", "bigint", _OIDS, _INTEGERS + _OIDS),
    _cast("numeric", "int", "int", _DECIMALS, _INTEGERS),
    _cast("timestamp", "date", "date", _TIMES),
    _cast("citext", "", "citext", _ACCENTS),
    _cast("text", "citext", "citext", _ACCENTS),
    _cast("text", "", "text", _ACCENTS, [*_ACCENTS, NOT_ABROAD]),
    Pair("text", "text", "text", "lower({})", _ACCENTS),
    _cast("whole", "", "int", _INTEGERS, [*_INTEGERS, "-200000"]),
    _declared("whole", "int", _INTEGERS),
    _declared("int", "whole", _INTEGERS, [*_INTEGERS, "-200000"]),
    _declared("label", "citext", _PADDED),
    _declared("date", "timestamp", _TIMES),
    _declared("timestamp", "date", _TIMES),
    _declared("timestamptz", "timestamp", _TIMES),
    _declared("timestamp", "timestamptz", _TIMES),
    _declared("timestamp(0)", "timestamp", _TIMES),
    _declared("text", "colour", _COLOURS, [*_COLOURS, "n/a"]),
    _declared("text", "uuid", _UUIDS, [*_UUIDS, "n/a"]),
    _declared("text", "char(5)", _PADDED, [*_PADDED, "a    ", "ab   "]),
    _declared("text", "int", _DIGITS, [*_DIGITS, "n/a"]),
    _declared("text", "jsonb", _JSON),
    _declared("char(5)", "text", _PADDED),
    _declared("varchar(2)", "text", _PADDED),
    _declared("uuid", "text", _UUIDS),
    _declared("int", "text", _DIGITS),
    _declared("bigint", "smallint", _INTEGERS, _INTEGERS + _OIDS),
    _declared("float8", "float4", _FLOATS, _DOUBLES),
    _declared("float4", "float8", _FLOATS),
    _declared("float8", "numeric", [*_DECIMALS, "1.00000000000000000001"]),
    _declared("numeric(6, 1)", "numeric", _DECIMALS),
]


def _columns(types):
    return ", ".join(["id int, v int", *(f"k{n} {name}" for n, name in enumerate(types))])


def _rows(random, choices):
    for number in range(20):
        keys = (random.choice(["NULL", *(f"'{v}'" for v in some)]) for some in choices)
        yield f"({number}, {random.randrange(4)}, {', '.join(keys)})"


def script(random):
    """The statements that make the tables."""
    stored, declared, probing, _, values, _ = zip(*PAIRS)
    keys = [pair.keys or pair.values for pair in PAIRS]
    remote = [
        f"CREATE TABLE round.odd_remote ({_columns(stored)})",
        f"INSERT INTO round.odd_remote VALUES {', '.join(_rows(random, values))}",
    ]
    return [
        *remote,
        abroad(remote),
        f"CREATE TABLE odd_keys ({_columns(probing)})",
        f"INSERT INTO odd_keys VALUES {', '.join(_rows(random, keys))}",
        foreign_table("odd", _columns(declared), "loopback0", "odd_remote"),
        foreign_table("odd_abroad", _columns(declared), "abroad_citext", "odd_remote"),
        foreign_table("odd_chained", _columns(declared), "loopback1", "odd"),
        "CREATE TABLE odd_read AS TABLE odd",
        *(f"CREATE INDEX ON odd_read (k{n})" for n in random.sample(range(len(keys)), 8)),
        *random.choice([[], ["ANALYZE odd, odd_abroad, odd_keys"]]),
    ]
