"""The MongoDB connector, against a real server."""

import os
import signal
import socket
import threading
from contextlib import contextmanager
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from joins import running, wait_for
from pages import PAGES, run_examples

from harness.mongodb import DATABASE, mongodb
from harness.process import HOST, free_port, run

ID = "65a1b2c3d4e5f60718293a4b"
TOKEN = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
FIND = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', ARRAY[1]) AS (id int)"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    names = ("-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    path.write_text(run("openssl", "req", "-x509", *key, "-keyout", "-", *names))
    return path


@pytest.fixture(scope="module")
def mongo(connectors, certificate):
    files = (f"--tlsCertificateKeyFile={certificate}", f"--tlsCAFile={certificate}")
    tls = ("--tlsMode=allowTLS", "--tlsAllowConnectionsWithoutCertificates", *files)
    with mongodb("--setParameter=enableTestCommands=1", *tls) as server:
        yield server


@pytest.fixture
def c(mongo, db):
    """The collection "c" of the foreign server "shop"."""
    mongo.declare(db, "shop")
    with mongo.log_in() as client:
        client[DATABASE].drop_collection("c")
        yield client[DATABASE].create_collection("c")


def lookup(db, key, columns, name="l"):
    arrays = ", ".join(f"${n + 1}" for n in range(len(key.split(","))))
    find = f"lookupjoin.mongodb_find('shop', 'c', {arrays})"
    create = "SELECT lookupjoin.create_lookup(%s, %s, query => %s, batched => true)"
    db.run(create, name, key, f"SELECT * FROM {find} AS ({columns})")


def everything(db, columns):
    return db.run(f"SELECT * FROM lookupjoin.mongodb_find('shop', 'c') AS ({columns})")


@contextmanager
def fail_point(c, **data):
    admin, name = c.database.client.admin, "failCommand"
    admin.command("configureFailPoint", name, mode="alwaysOn", data=data)
    try:
        yield
    finally:
        admin.command("configureFailPoint", name, mode="off")


def test_a_join_asks_in_batches(db, c):
    c.insert_many({"id": n, "name": f"n{n}"} for n in range(0, 30000, 2))
    c.create_index("id")
    lookup(db, "id", "id int, name text")
    join = "SELECT g, name FROM generate_series(1, 25000) g LEFT JOIN l ON id = g"
    expected = [(n, None if n % 2 else f"n{n}") for n in range(1, 25001)]
    assert sorted(db.run(join)) == expected
    assert db.run("SELECT requests, rows_fetched FROM lookupjoin.stats") == [(3, 12500)]


def test_several_fields_ask_for_no_other_combinations(db, c):
    c.insert_many({"a": a, "b": {"c": str(b)}} for a in range(30) for b in range(30))
    lookup(db, 'a, "b.c"', 'a int, "b.c" text')
    join = 'SELECT a FROM generate_series(20, 40) g JOIN l ON a = g AND "b.c" = g::text'
    assert sorted(db.run(join)) == [(n,) for n in range(20, 30)]
    assert db.run("SELECT requests, rows_fetched FROM lookupjoin.stats") == [(1, 10)]


def test_columns_have_their_types(db, c):
    noon = datetime(2024, 2, 29, 12, 0, 0, 5000)
    fields = {
        "_id text": (ObjectId(ID), ID),
        "a smallint": (7.0, 7),
        "b bigint": (Int64(2**62 + 1), 2**62 + 1),
        "c numeric": (Decimal128("1.10"), Decimal("1.10")),
        "d float8": (0.1, 0.1),
        "e bool": (False, False),
        "f timestamptz": (noon, noon.replace(tzinfo=timezone.utc)),
        "g timestamp": (noon, noon),
        "h date": (datetime(1969, 12, 31), date(1969, 12, 31)),
        "i text[]": (['a"\\,', None, "NULL"], ['a"\\,', None, "NULL"]),
        "j jsonb": ({"x": [1, "é}"]}, {"x": [1, "é}"]}),
        "k json": (": }", ": }"),
        "l uuid": (Binary(TOKEN.bytes, 4), str(TOKEN)),
        "m inet": ("10.0.0.1", "10.0.0.1"),
        "n int": (None, None),
    }
    c.insert_one({column.split()[0]: given for column, (given, _) in fields.items()})
    db.set({"timezone": "Asia/Tokyo", "datestyle": "ISO, DMY"})
    assert everything(db, ", ".join(fields)) == [tuple(v for _, v in fields.values())]
    paths = '"j.x.0" int, j jsonb, "j.y.z" text, "a.b" int, absent text'
    assert everything(db, paths) == [(1, {"x": [1, "é}"]}, None, None, None)]


@pytest.mark.parametrize(
    "type, values",
    [
        ("text", [ObjectId(ID), ID[::-1], "", "é", '{"$ne": null}', "$id", "a'\"\\"]),
        ("bigint", [1, 2.0, Int64(2**53 + 1), Decimal128("4"), -5]),
        ("numeric", [0.1, Decimal128("0.20"), 3, Int64(2**53 + 1), 1e300]),
        ("float8", [0.1, Decimal128("0.2"), 3, float("inf")]),
        ("uuid", [Binary(TOKEN.bytes, 4), str(UUID(int=10)), str(UUID(int=11)).upper()]),
        ("bytea", [b"", b"\0\xff"]),
        ("bool", [True, False]),
        ("date", [datetime(1960, 1, 1), datetime(2030, 1, 1)]),
        ("timestamptz", [datetime(1960, 1, 1, 1, 1, 1, 1000), datetime(2030, 1, 1)]),
    ],
)
def test_a_key_finds_what_reading_everything_does(db, c, type, values):
    c.insert_many({"k": value, "n": n} for n, value in enumerate(values))
    lookup(db, "k", f"k {type}, n int")
    whole = f"lookupjoin.mongodb_find('shop', 'c') AS w (k {type}, n int)"
    found = db.run(f"SELECT w.n, l.n FROM {whole} LEFT JOIN l USING (k) ORDER BY 1")
    assert found == [(n, n) for n in range(len(values))]


def test_an_object_id_is_found_in_any_letter_case(db, c):
    c.insert_one({"_id": ObjectId(ID), "n": 1})
    lookup(db, "_id", "_id text, n int")
    keys = [ID, ID.upper(), ID.replace("a", "A"), "F" * 24]
    join = "SELECT n FROM unnest(%s) WITH ORDINALITY u (k, i) LEFT JOIN l ON _id = k"
    assert db.run(f"{join} ORDER BY i", keys) == [(1,), (1,), (1,), (None,)]


def test_a_reply_of_many_cursor_batches(db, c):
    c.insert_many({"id": n, "pad": "x" * 100000} for n in range(400))
    lookup(db, "id", "id int, pad text")
    join = "SELECT sum(length(pad)) FROM generate_series(0, 399) g JOIN l ON id = g"
    assert db.value(join) == 400 * 100000
    with fail_point(c, failCommands=["getMore"], closeConnection=True):
        with pytest.raises(Exception, match="request to MongoDB server"):
            db.value(join)


@pytest.mark.parametrize(
    "type, value, error",
    [
        ("int", "5", "42804"),
        ("text", 5, "42804"),
        ("int", [1], "42804"),
        ("int", 1.5, "22P02"),
        ("smallint", 70000, "22003"),
        ("varchar(2)", "abc", "22001"),
        ("date", datetime(2024, 1, 1, 9), "22007"),
        ("text", "a\0b", "22021"),
    ],
)
def test_a_value_is_never_bent_to_fit(c, failure, type, value, error):
    c.insert_one({"v": value})
    find = f"SELECT * FROM lookupjoin.mongodb_find('shop', 'c') AS (v {type})"
    assert failure(find).startswith(error)


def test_a_failure_is_never_not_found(db, c, failure, mongo):
    assert db.run(FIND) == []
    assert failure(FIND.replace("'c'", "'misspelt'")).startswith("42P01")
    with fail_point(c, failCommands=["find"], errorCode=1):
        assert failure(FIND).startswith("HV000")
    with fail_point(c, failCommands=["find"], closeConnection=True):
        assert failure(FIND).startswith("08006")
    assert db.run(FIND) == []
    db.run("ALTER USER MAPPING FOR PUBLIC SERVER shop OPTIONS (SET password 'wrong')")
    assert failure(FIND).startswith("28000")
    db.run("ALTER USER MAPPING FOR PUBLIC SERVER shop OPTIONS (DROP user, DROP password)")
    assert failure(FIND).startswith("42501")
    db.run(f"ALTER SERVER shop OPTIONS (SET uri 'mongodb://{HOST}:{free_port()}/shop')")
    assert "Connection refused" in failure(FIND)


@pytest.mark.parametrize("connected", [False, True])
def test_a_server_that_hangs(db, c, failure, mongo, connect, connected):
    db.run("ALTER SERVER shop OPTIONS (timeout '1h')")
    other, pid = connect(), db.value("SELECT pg_backend_pid()")
    if connected:
        db.run(FIND)
    mongo.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, mongo.process.pid, os.WSTOPPED)
    try:
        db.set({"statement_timeout": 300})
        assert failure(FIND).startswith("57014")
        db.run("RESET statement_timeout; ALTER SERVER shop OPTIONS (SET timeout '200ms')")
        assert failure(FIND).startswith("08006")
        db.run("ALTER SERVER shop OPTIONS (SET timeout '1h')")
        with running(db, FIND) as query:
            active = "SELECT FROM pg_stat_activity WHERE pid = %s AND query = %s"
            wait_for(lambda: other.run(active, pid, FIND))
            assert other.value("SELECT pg_terminate_backend(%s, 30000)", pid)
        assert query.exception() is not None
    finally:
        mongo.process.send_signal(signal.SIGCONT)


def test_a_server_that_is_no_mongodb(db, c, failure):
    def babble(listener):
        with listener.accept()[0] as client:
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=babble, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        db.run(f"ALTER SERVER shop OPTIONS (SET uri 'mongodb://{HOST}:{port}/shop')")
        assert failure(FIND).startswith("08006")


def test_tls_checks_the_certificate(db, c, failure, mongo, certificate, scratch):
    c.insert_one({"id": 1})
    trusted = scratch / "ca.pem"
    trusted.write_text(certificate.read_text())
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", f"{mongo.uri}?tls=true")
    assert failure(FIND).startswith("08006")
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", f"{mongo.uri}?tlsCAFile={trusted}")
    assert db.run(FIND) == [(1,)]


def test_only_the_owner_needs_the_server(db, c, failure):
    c.insert_one({"id": 1})
    lookup(db, "id", "id int")
    db.run("GRANT SELECT ON l TO pg_monitor; SET ROLE pg_monitor")
    assert db.value("SELECT lookupjoin.has(NULL::l, 1)")
    assert failure(FIND).startswith("42501")


def test_bad_options_and_arguments(db, c, failure):
    create = "CREATE SERVER bad FOREIGN DATA WRAPPER lookupjoin_mongodb"
    assert 'needs the option "uri"' in failure(create)
    for options, message in {
        "uri 'localhost'": "not a MongoDB connection string",
        "uri 'mongodb://localhost'": "names no database",
        "uri 'mongodb://a:b@localhost/shop'": "must not hold a user",
        "uri 'mongodb://localhost/shop', password 'b'": "invalid option",
        "uri 'mongodb://localhost/shop', timeout 'soon'": "invalid value",
    }.items():
        assert message in failure(f"{create} OPTIONS ({options})")
    for old, new, message in [
        ("ARRAY[1]", "1", "as an array"),
        ("ARRAY[1]", "ARRAY[1], ARRAY[1]", "a column each"),
        ("ARRAY[1]", "ARRAY[point(1, 1)]", "not supported"),
        ("id int", '"$where" int', "cannot start with"),
        ("'shop'", "'lookupjoin'", "does not belong"),
    ]:
        assert message in failure(FIND.replace(old, new))


def test_the_manual(new_server, mongo):
    with mongo.log_in() as client:
        ada = {"customer_id": 1, "name": "Ada", "address": {"city": "London"}}
        client[DATABASE].profiles.insert_many([ada, {"customer_id": 2, "name": "Grace"}])
    script = "".join(PAGES["mongodb.md"]).replace(
        "localhost:27017", f"{HOST}:{mongo.port}"
    )
    assert "10|Ada|London\n11|Grace|\n12||\n" in run_examples(new_server(), script)
