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
from joins import running, wait_for_event
from pages import EXAMPLES, check_examples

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


def lookup(db, key, columns, name="l", on_duplicate="error"):
    arrays = ", ".join(f"${n + 1}" for n in range(len(key.split(","))))
    find = f"lookupjoin.mongodb_find('shop', 'c', {arrays})"
    create = """SELECT lookupjoin.create_lookup(%s, %s, query => %s, batched => true,
                                                on_duplicate => %s)"""
    db.run(create, name, key, f"SELECT * FROM {find} AS ({columns})", on_duplicate)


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


def test_a_loop_asks_in_batches(db, c, walk):
    c.insert_many({"id": n * n, "name": f"n{n}"} for n in range(0, 1000, 2))
    lookup(db, "id", "id int, name text")
    keys = "SELECT g * g AS k FROM generate_series(1, 999) g"
    names, requests = walk("(lookupjoin.get(NULL::l, r.k)).name", keys)
    assert names == [None if n % 2 else f"n{n}" for n in range(1, 1000)]
    assert requests < 30


def test_a_guessed_key_raises_no_error(db, c, walk):
    c.insert_many({"id": n, "v": "many" if n == 70 else n} for n in range(100))
    lookup(db, "id", "id int, v int")
    keys = "SELECT g AS k FROM generate_series(1, 99) g"
    values, requests = walk(
        "CASE WHEN r.k < 70 THEN (lookupjoin.get(NULL::l, r.k)).v END", keys
    )
    assert values == [str(n) if n < 70 else None for n in range(1, 100)]
    assert requests < 69


def test_several_fields_ask_for_no_other_combinations(db, c):
    c.insert_many({"a": a, "b": {"c": str(b)}} for a in range(30) for b in range(30))
    lookup(db, 'a, "b.c"', 'a int, "b.c" text')
    join = 'SELECT a FROM generate_series(20, 40) g JOIN l ON a = g AND "b.c" = g::text'
    assert sorted(db.run(join)) == [(n,) for n in range(20, 30)]
    assert db.run("SELECT requests, rows_fetched FROM lookupjoin.stats") == [(1, 10)]


@pytest.mark.parametrize("spread", [1, 7])
def test_many_keys_of_two_fields(db, c, spread):
    """With a spread of 1, merged arms would bring most of the grid, and are given up."""
    side = 400
    grid = [(a, b) for a in range(side) for b in range(side) if (a - b) % spread == 0]
    c.insert_many({"a": a, "b": b} for a, b in grid)
    c.create_index([("a", 1), ("b", 1)])
    keys = {(n % side, n * n % 397) for n in range(4000)}
    find = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', %s, %s) AS (a int, b int)"

    def returned():
        status = c.database.client.admin.command("serverStatus")
        return status["metrics"]["document"]["returned"]

    before = returned()
    rows = db.run(find, [a for a, _ in keys], [b for _, b in keys])
    assert sorted(rows) == sorted(keys & set(grid))
    assert returned() - before < 4 * len(keys)


def test_a_key_inside_an_array_is_found(db, c):
    documents = [
        {"tags": ["a", "b", "a", 5, None, ["c"], {"x": 1}], "in": [{"k": 1}, {"k": 2.5}]},
        {"tags": "a", "in": {"k": [2, 1]}},
        {"tags": [], "in": [{"k": [3, "1"]}, 7, [{"k": 1}], {"j": 1}]},
        {"tags": ["c", "b"], "in": [{"k": 2}]},
    ]
    c.insert_many({"n": n, **document} for n, document in enumerate(documents))
    for path, type, keys in [("tags", "text", "abcd"), ("in.k", "int", [1, 2, 3, 4])]:
        expected = [(k, found["n"]) for k in keys for found in c.find({path: k})]
        lookup(db, f'"{path}"', f'"{path}" {type}, n int', f"by_{type}", "all")
        join = f'SELECT k, n FROM unnest(%s) k JOIN by_{type} ON "{path}" = k'
        assert sorted(db.run(join, list(keys))) == expected != []
    both = """SELECT * FROM lookupjoin.mongodb_find('shop', 'c', %s, %s)
              AS (tags text, "in.k" int, n int) ORDER BY n"""
    assert db.run(both, list("bbaa"), [1, 1, 2, 3]) == [("b", 1, 0), ("a", 2, 1)]


def test_near_numbers_in_one_array_are_two_keys(db, c):
    keys = [2**53 + 1, 2**53]
    c.insert_one({"k": [Int64(key) for key in keys]})
    find = (
        "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', %s::numeric[]) AS (k numeric)"
    )
    assert db.run(find, keys) == list(zip(keys))


def test_a_path_through_an_array_is_an_array(db, c, failure):
    c.insert_one({"items": [{"sku": "x"}, {"other": 1}, {"sku": "y"}]})
    columns = (
        '"items.sku" text[], "items.other" jsonb, "items.2.sku" text, "items.no" int'
    )
    assert everything(db, columns) == [(["x", "y"], [1], "y", None)]
    find = """SELECT * FROM lookupjoin.mongodb_find('shop', 'c') AS ("items.sku" text)"""
    assert "as an array or as jsonb" in failure(find)


@pytest.mark.parametrize(
    "name, stored",
    [
        ("pythonLegacy", TOKEN.bytes),
        ("JAVALEGACY", TOKEN.bytes[7::-1] + TOKEN.bytes[:7:-1]),
        ("csharpLegacy", TOKEN.bytes_le),
    ],
)
def test_a_uuid_of_an_older_driver(db, c, failure, name, stored):
    c.insert_one({"k": Binary(stored, 3)})
    lookup(db, "k", "k uuid")
    assert db.value("SELECT lookupjoin.has(NULL::l, %s::uuid)", str(TOKEN))
    find = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', %s::uuid[]) AS (k {})"
    assert db.value(find.format("text"), [str(TOKEN)]) == str(TOKEN)
    assert "$binary" in db.value(find.format("jsonb"), [str(TOKEN)])
    whole = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c') AS (k uuid)"
    assert "uuid_representation" in failure(whole)
    db.run("ALTER SERVER shop OPTIONS (uuid_representation %s)", name)
    assert db.run(whole) == [(str(TOKEN),)]
    assert db.value("SELECT lookupjoin.has(NULL::l, %s::uuid)", str(TOKEN))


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
        ("bigint", [1, 2.0, Int64(2**53 + 1), Decimal128("4.0"), -5, -0.0, 2.0**60]),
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


def test_a_lost_connection_is_tried_once_more(db, c, failure, mongo):
    def lose_one(command="find"):
        data = {"failCommands": [command], "closeConnection": True}
        admin = c.database.client.admin
        admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=data)

    c.insert_one({"id": 1})
    lose_one("saslContinue")
    assert db.run(FIND) == [(1,)]
    lose_one()
    assert db.run(FIND) == [(1,)]
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", f"{mongo.uri}?retryReads=false")
    lose_one()
    assert failure(FIND).startswith("08006")


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-1", "SCRAM-SHA-256", "PLAIN"])
def test_the_uri_may_name_a_mechanism(db, c, failure, mongo, mechanism):
    uri = f"{mongo.uri}?authMechanism={mechanism}"
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", uri)
    if mechanism == "PLAIN":  # which only the enterprise edition has
        assert "PLAIN" in failure(FIND)
    else:
        assert db.run(FIND) == []
    db.run("ALTER USER MAPPING FOR PUBLIC SERVER shop OPTIONS (DROP user, DROP password)")
    assert 'lacks the option "user"' in failure(FIND)


@pytest.mark.parametrize(
    "rest",
    [
        "h/shop?tlsCertificateKeyFile=/key",
        "h/shop?TLSCAFILE=/ca",
        "h/shop?sslCertificateAuthorityFile=/ca",
        "h/shop?authMechanism=GSSAPI",
        "h/shop?authMechanism=MONGODB-AWS",
        "%2Fmongodb.sock/shop",
    ],
)
def test_only_a_superuser_may_use_the_machine(db, c, failure, rest):
    create = "CREATE SERVER s FOREIGN DATA WRAPPER lookupjoin_mongodb OPTIONS (uri %s)"
    db.run("GRANT USAGE ON FOREIGN DATA WRAPPER lookupjoin_mongodb TO pg_monitor")
    db.run("SET ROLE pg_monitor")
    assert "only a superuser" in failure(create, f"mongodb://{rest}")
    db.run(create, "mongodb://h/shop?tls=true&authMechanism=SCRAM-SHA-256")
    db.run("RESET ROLE; ALTER SERVER s OPTIONS (SET uri %s)", f"mongodb://{rest}")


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
            wait_for_event(other, pid, "LookupJoinMongoDB")
            assert other.value("SELECT pg_terminate_backend(%s, 30000)", pid)
        assert query.exception() is not None
    finally:
        mongo.process.send_signal(signal.SIGCONT)


def test_the_uri_may_limit_connecting(db, c, failure):
    with socket.create_server((HOST, 0)) as silent:
        uri = f"mongodb://{HOST}:{silent.getsockname()[1]}/shop?connectTimeoutMS=100"
        db.run("ALTER SERVER shop OPTIONS (SET uri %s, timeout '1h')", uri)
        assert failure(FIND).startswith("08006")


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
        ("'c'", "''", "cannot be empty"),
        ("'shop'", "'lookupjoin'", "does not belong"),
    ]:
        assert message in failure(FIND.replace(old, new))


def test_the_manual(new_server, mongo):
    with mongo.log_in() as client:
        ada = {"customer_id": 1, "name": "Ada", "address": {"city": "London"}}
        client[DATABASE].profiles.insert_many([ada, {"customer_id": 2, "name": "Grace"}])
    check_examples(
        new_server(),
        [
            (sql.replace("localhost:27017", f"{HOST}:{mongo.port}"), shown)
            for sql, shown in EXAMPLES["mongodb.md"]
        ],
    )
