"""The HBase connector, against real servers and gateways."""

from datetime import datetime, timezone
from decimal import Decimal
from struct import pack
from uuid import UUID

import pytest
from kerberos import REALM, realm
from pages import EXAMPLES, check_examples
from psycopg2 import errors

from harness import hbase
from harness.process import HOST

# The second leaves out a row that it fails to read, and takes no base64.  The third is
# only a gateway, which also echoes keys escaped, and takes 8 kB of headers.
SERVERS = {hbase.CURRENT: hbase.CURRENT, "2.4.17": "2.4.17", "2.1.0": "2.4.17"}
SYNTAX = ["a", "ab", "a/b", "/a", "a,b", "a*b", "a+b", "a b", "a%20b", "a%2520b", "%41"]
SYNTAX += ["A%", "a&row=b", "é#?", "."]


class Table:
    def __init__(self, gateway, name):
        self.gateway, self.name = gateway, name
        gateway.create(name, "f", "g")

    def put(self, rows):
        self.gateway.put(self.name, rows)

    def get(self, *columns, key="text", keys="%s"):
        columns = ", ".join([f"k {key}", *columns])
        call = f"lookupjoin.hbase_get('hb', '{self.name}', {keys})"
        return f"SELECT * FROM {call} AS ({columns})"

    def lookup(self, db, *columns, key="text"):
        create = "SELECT lookupjoin.create_lookup('l', 'k', query => %s, batched => true)"
        db.run(create, self.get(*columns, key=key, keys="$1"))


@pytest.fixture(scope="module", params=SERVERS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def writer(connectors, version):
    """The server's own gateway."""
    with hbase.hbase(SERVERS[version]) as running:
        running.send("POST", "namespaces/ns", {})
        yield running


@pytest.fixture(scope="module")
def gateway(writer, version):
    if version == SERVERS[version]:
        yield writer
    else:
        with hbase.gateway(version, writer.settings) as running:
            yield running


@pytest.fixture
def table(writer, gateway, db, dbname):
    """A new table of the foreign server "hb"."""
    gateway.declare(db, "hb")
    return Table(writer, f"ns:{dbname}")


def test_a_batch_is_split_to_fit_the_url(db, table, failure):
    table.put({b"key%020d" % n: {b"f:n": pack(">i", n)} for n in range(3000) if n % 9})
    table.lookup(db, '"f:n" int')
    join = """SELECT g, "f:n" FROM generate_series(0, 3099) g
              LEFT JOIN l ON k = 'key' || lpad(g::text, 20, '0') ORDER BY g"""
    expected = [(n, n if n < 3000 and n % 9 else None) for n in range(3100)]
    assert db.run(join) == expected
    db.run("ALTER SERVER hb OPTIONS (max_url_length '1000')")
    assert db.run(join) == expected
    assert failure(table.get(), ["x" * 1000]).startswith("54000")
    db.run("ALTER SERVER hb OPTIONS (SET max_url_length '70000')")
    assert "max_url_length" in failure(join)


def test_a_loop_asks_in_batches(db, table, walk):
    table.put({b"key%d" % n: {b"f:n": pack(">i", n)} for n in range(0, 1000, 2)})
    table.lookup(db, '"f:n" int')
    keys = "SELECT 'key' || g::text AS k FROM generate_series(1, 999) g"
    values, requests = walk('(lookupjoin.get(NULL::l, r.k))."f:n"', keys)
    assert values == [None if n % 2 else str(n) for n in range(1, 1000)]
    assert requests < 30


def test_a_guessed_key_raises_no_error(db, table, walk):
    table.put(
        {b"%d" % n: {b"f:n": pack(">q" if n == 70 else ">i", n)} for n in range(100)}
    )
    table.lookup(db, '"f:n" int')
    keys = "SELECT g, g::text AS k FROM generate_series(1, 99) g"
    values, requests = walk(
        'CASE WHEN r.g < 70 THEN (lookupjoin.get(NULL::l, r.k))."f:n" END', keys
    )
    assert values == [str(n) if n < 70 else None for n in range(1, 100)]
    assert requests < 69


def test_a_key_is_never_syntax(db, table):
    table.put({key.encode(): {b"f:v": key.encode()} for key in SYNTAX})
    get = table.get('"f:v" text')
    for key in SYNTAX:
        assert db.run(get, [key]) == [(key, key)]
    assert sorted(db.run(get, SYNTAX * 2)) == sorted(zip(SYNTAX, SYNTAX))
    assert db.run(get, ["", None, "x" * 40000, "A", "a%2fb", "a&"]) == []


@pytest.mark.parametrize(
    "type, key, stored",
    [
        ("text", "a*", b"a*"),
        ("bytea", "\\x00fffe2f", b"\0\xff\xfe/"),
        ("smallint", "-2", pack(">h", -2)),
        ("int", "200", pack(">i", 200)),
        ("bigint", "-9000000000", pack(">q", -9000000000)),
        ("uuid", str(UUID(int=255)), UUID(int=255).bytes),
    ],
)
def test_keys_that_need_base64(db, table, version, failure, type, key, stored):
    table.put({b"ab": {b"f:v": b"other"}})
    table.lookup(db, '"f:v" text', key=type)
    get = f'SELECT (lookupjoin.get(NULL::l, %s::{type}))."f:v"'
    if version != hbase.CURRENT:
        assert failure(get, key).startswith("0A000")
        return
    assert db.value(get, key) is None
    table.put({stored: {b"f:v": b"found"}})
    assert db.value(get, key) == "found"


def test_values_are_in_the_encodings_of_bytes(db, table, failure):
    cells = {
        "text": ("é".encode(), "é"),
        "bool": (b"\xff", True),
        "int2": (pack(">h", -3), -3),
        "int4": (pack(">i", -70000), -70000),
        "int8": (pack(">q", 2**62), 2**62),
        "float4": (pack(">f", 1.5), 1.5),
        "float8": (pack(">d", -0.1), -0.1),
        "numeric": (pack(">ih", 2, -1050), Decimal("-10.50")),
        "timestamptz": (pack(">q", 1500), datetime.fromtimestamp(1.5, timezone.utc)),
        "jsonb": (b'{"a": 1}', {"a": 1}),
    }
    table.put(
        {b"full": {f"f:{type}".encode(): cell for type, (cell, _) in cells.items()}}
    )
    table.put({b"bare": {b"g:other": b""}})
    get = table.get(*(f'"f:{t}" {t}' for t in cells)) + " ORDER BY k DESC"
    assert db.run(get, ["full", "bare"]) == [
        ("full", *(value for _, value in cells.values())),
        ("bare", *[None] * len(cells)),
    ]
    wrong = failure(get.replace('"f:int4" int4', '"f:int4" int8'), ["full"])
    assert wrong.startswith("22P03") and 'column "f:int4"' in wrong


@pytest.mark.parametrize("keys", [["a"], ["a", "b"]])
def test_no_rows_are_told_from_no_table(db, table, failure, keys):
    assert db.run(table.get(), keys) == []
    assert failure(table.get().replace("ns:", "ns:misspelt"), keys).startswith("42P01")


def test_a_row_that_cannot_be_read_is_not_missing(db, table, failure):
    table.put({b"a": {b"f:v": b""}, b"big": {b"f:v": b"x" * 2 * hbase.MAX_ROW_BYTES}})
    assert db.run(table.get(), ["a", "b", "c"]) == [("a",)]
    for keys in (["big"], ["a", "big"], ["big", "c"]):
        assert failure(table.get(), keys).startswith("HV000")


@pytest.mark.parametrize("version", [hbase.CURRENT], indirect=True)
def test_kerberos(writer, new_server, monkeypatch):
    table = Table(writer, "secured")
    keys = [f"key{n:020}" for n in range(2000)]
    table.put({key.encode(): {b"f:v": b""} for key in keys})
    with realm() as kdc:
        monkeypatch.setenv("KRB5_CONFIG", str(kdc.config))
        monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Djava.security.krb5.conf={kdc.config}")
        monkeypatch.setenv("KRB5CCNAME", str(kdc.ticket_cache("postgres")))
        secured = {
            "hbase.rest.filter.classes": "org.apache.hadoop.hbase.rest.filter.AuthFilter",
            "hbase.rest.authentication.type": "kerberos",
            "hbase.rest.authentication.kerberos.principal": f"HTTP/{HOST}@{REALM}",
            "hbase.rest.authentication.kerberos.keytab": kdc.keytab(f"HTTP/{HOST}"),
            "hbase.rest.authentication.kerberos.name.rules": "RULE:[1:$1] DEFAULT",
        }
        with hbase.gateway(
            hbase.CURRENT, writer.settings | secured
        ) as gateway, new_server().connect() as db:
            gateway.declare(db, "hb")

            def get_as(options):
                db.run("DROP USER MAPPING FOR PUBLIC SERVER hb")
                db.run(f"CREATE USER MAPPING FOR PUBLIC SERVER hb OPTIONS ({options})")
                return sorted(db.run(table.get(), keys + ["missing"]))

            assert get_as(f"keytab '{kdc.keytab('etl')}'") == list(zip(keys))
            assert get_as(f"ticket_cache '{kdc.ticket_cache('night')}'") == list(
                zip(keys)
            )
            for options in ("user 'etl'", "keytab '/absent'", "ticket_cache '/absent'"):
                with pytest.raises(errors.InvalidAuthorizationSpecification):
                    get_as(options)


def test_the_manual(new_server, writer, gateway):
    writer.create("products", "info", "stock")
    anvil = {b"info:name": b"Anvil", b"stock:units": pack(">q", 7)}
    writer.put("products", {b"A-1": anvil, b"B-2": {b"info:name": b"Bell"}})
    check_examples(
        new_server(),
        [
            (sql.replace("localhost:8080", gateway.address), shown)
            for sql, shown in EXAMPLES["hbase.md"]
        ],
    )
