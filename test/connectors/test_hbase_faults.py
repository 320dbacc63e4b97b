"""The HBase connector, against faults that take a stand-in for the gateway."""

import threading

import pytest
from hbase_gateway import Handler, StandIn, serving
from joins import running, wait_for_event

GET = "SELECT * FROM lookupjoin.hbase_get('hb', 'ns:t', %s) AS (k text)"
MANY = [f"key{n:020}" for n in range(5000)]


@pytest.fixture
def gateway(connectors, db):
    with serving(StandIn()) as started:
        db.run(
            f"""CREATE EXTENSION lookupjoin_hbase CASCADE;
            CREATE SERVER hb FOREIGN DATA WRAPPER lookupjoin_hbase
                OPTIONS (url 'http://{started.address}');
            CREATE USER MAPPING FOR PUBLIC SERVER hb
                OPTIONS (user 'etl', password 'secret')"""
        )
        yield started


@pytest.mark.parametrize(
    "fault, error",
    [
        (lambda request: request.reply(503, "Unavailable"), "HV000"),
        (lambda request: request.reply(401, "Unauthorized"), "28000"),
        (lambda request: request.reply(403, "Forbidden"), "42501"),
        (lambda request: request.reply(404, "<html>"), "42P01"),
        (lambda request: request.reply(302, ""), "HV000"),
        (lambda request: request.reply(200, '{"Row": [', promised=100), "08006"),
        (lambda request: request.reply(200, '{"Row": [1]}'), "HV000"),
        (lambda request: request.reply(200, '{"Row": [{"key": "eg=="}]}'), "HV000"),
        (lambda request: request.reply(200, "<html>"), "22P02"),
        (lambda request: request.reply(200, " " * 2**26), "54000"),
        (lambda request: None, "08006"),
    ],
)
def test_a_failure_is_never_not_found(db, gateway, failure, fault, error):
    gateway.answer = fault
    assert failure(GET, ["a"]).startswith(error)
    gateway.answer = Handler.reply_no_rows
    assert db.run(GET, ["a"]) == []


def test_one_request_of_many_fails(db, gateway, failure):
    def answer(request):
        if MANY[3000] in request.path or request.path.endswith("/exists"):
            request.reply(503, "Unavailable")
        else:
            request.reply_no_rows()

    gateway.answer = answer
    assert failure(GET, MANY).startswith("HV000")
    assert db.run(GET, MANY[:3000]) == []
    assert not [request for request in gateway.requests if "schema" in request.path]


def test_a_miss_that_cannot_be_confirmed_is_an_error(db, gateway, failure):
    """Like that of 2.6.0, this gateway takes base64 and hides failures."""

    def answer(request):
        if "/*?" in request.path:
            request.reply(200, '{"Row": []}')
        elif request.path.endswith("row=%21"):
            request.reply(500, "Illegal base64 character")
        else:
            request.reply(404, "No rows found.")

    gateway.answer = answer
    assert db.run(GET, ["a", "a*"]) == []
    error = failure(GET.replace("k text", "k int"), [200])
    assert error.startswith("0A000") and "cannot show that there is none" in error


def test_requests_go_side_by_side(db, gateway):
    """The first three are not answered until all of them have come."""
    three = threading.Barrier(3, timeout=20)

    def answer(request):
        if gateway.requests.index(request) < 3:
            three.wait()
        request.reply_no_rows()

    gateway.answer = answer
    db.run("ALTER SERVER hb OPTIONS (connections '3')")
    assert db.run(GET, MANY) == []
    assert not three.broken


def test_a_login_is_sent(db, gateway):
    db.run(GET, ["a"])
    assert gateway.requests[0].headers["Authorization"] == "Basic ZXRsOnNlY3JldA=="


def test_a_gateway_that_hangs(db, gateway, failure):
    released = threading.Event()
    gateway.answer = lambda request: released.wait()
    db.run("ALTER SERVER hb OPTIONS (timeout '1h'); SET statement_timeout = 300")
    assert failure(GET, MANY).startswith("57014")
    db.run("RESET statement_timeout; ALTER SERVER hb OPTIONS (SET timeout '200ms')")
    assert "timed out" in failure(GET, MANY)
    released.set()


def test_the_wait_has_a_name(db, gateway, connect):
    released = threading.Event()
    gateway.answer = lambda request: released.wait() and request.reply_no_rows()
    with running(db, GET.replace("%s", "ARRAY['a']")) as query:
        wait_for_event(connect(), db.pid, "LookupJoinHBase")
        released.set()
    assert query.result() == []


def test_bad_options_and_arguments(db, gateway, failure):
    alter = "ALTER SERVER hb OPTIONS (SET url %s)"
    assert "must start with" in failure(alter, "localhost:8080")
    assert "must not hold" in failure(alter, "http://a:b@localhost:8080")
    assert "family:qualifier" in failure(GET.replace("k text", "k text, v text"), ["a"])
    assert "not supported" in failure(GET.replace("k text", 'k text, "f:v" date'), ["a"])
    assert "first column has type" in failure(GET, [1])
    assert failure(GET.replace("ns:t", ".."), ["a"]).startswith("42602")


def test_only_a_superuser_may_name_a_file(db, gateway, failure):
    db.run("ALTER SERVER hb OWNER TO pg_monitor; SET ROLE pg_monitor")
    mapping = "ALTER USER MAPPING FOR PUBLIC SERVER hb"
    for alter, name in [
        ("ALTER SERVER hb", "ca_file"),
        (mapping, "keytab"),
        (mapping, "ticket_cache"),
    ]:
        assert "only a superuser" in failure(f"{alter} OPTIONS ({name} '/file')")
