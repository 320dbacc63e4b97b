"""The MongoDB connector, against a replica set of three with authentication."""

import signal
from contextlib import contextmanager, suppress

import pymongo
import pytest
from joins import running, wait_for

from harness.mongodb import DATABASE, replica_set

ROWS = 300
FIND = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', ARRAY[1]) AS (id int)"
JOIN = f"""SELECT count(*), count(DISTINCT id), sum(length(pad))
           FROM generate_series(1, {ROWS}) g JOIN l ON id = g"""
PAD = 100000  # so that a reply has several batches


def hello(member):
    with member.connect() as client:
        return client.admin.command("ismaster")


def in_order(members):
    """The primary first, once the others follow it."""

    def settled():
        replies = [hello(member) for member in members]
        return all("primary" in r and (r["ismaster"] or r["secondary"]) for r in replies)

    wait_for(settled)
    return sorted(members, key=lambda member: not hello(member)["ismaster"])


@pytest.fixture(scope="module")
def running_set(connectors):
    with replica_set("--setParameter=enableTestCommands=1") as members:
        with in_order(members)[0].log_in(w=3) as client:
            rows = ({"id": n, "pad": "x" * PAD} for n in range(1, ROWS + 1))
            client[DATABASE].c.insert_many(rows)
        yield members


@pytest.fixture
def members(running_set, db):
    """The server "shop" names the first of them alone, and not as the set does."""
    members = in_order(running_set)
    members[0].declare(db, "shop")
    uri = f"mongodb://localhost:{members[0].port}/{DATABASE}?replicaSet=rs"
    find = "SELECT * FROM lookupjoin.mongodb_find('shop', 'c', $1) AS (id int, pad text)"
    db.run("ALTER SERVER shop OPTIONS (SET uri %s, timeout '1h')", uri)
    db.run(
        "SELECT lookupjoin.create_lookup('l', 'id', query => %s, batched => true)", find
    )
    return members


@contextmanager
def dead(member):
    member.kill()
    try:
        yield
    finally:
        member.start()


@contextmanager
def frozen(member):
    member.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        member.process.send_signal(signal.SIGCONT)


@contextmanager
def in_the_middle(db, primary):
    """Runs the block while the join waits for the second batch of its reply."""
    with primary.log_in() as client:
        name = "waitAfterPinningCursorBeforeGetMoreBatch"
        data = {"nss": f"{DATABASE}.c", "shouldCheckForInterrupt": True}
        admin = client.admin
        admin.command("configureFailPoint", name, mode="alwaysOn", data=data)
        waiting = {"failpointMsg": name}
        with running(db, JOIN) as join:
            wait_for(lambda: admin.command("currentOp", **waiting)["inprog"])
            yield join, lambda: admin.command("configureFailPoint", name, mode="off")


@pytest.mark.parametrize("down", [dead, frozen])
def test_a_member_is_down(db, members, failure, down):
    with down(members[2]):
        assert db.run(FIND) == [(1,)]
        assert failure(FIND.replace("'c'", "'misspelt'")).startswith("42P01")
        assert db.run(JOIN) == [(ROWS, ROWS, ROWS * PAD)]


def test_a_join_survives_a_step_down(db, members):
    with in_the_middle(db, members[0]) as (join, resume):
        with members[0].log_in() as client, suppress(pymongo.errors.AutoReconnect):
            client.admin.command("replSetStepDown", 2, secondaryCatchUpPeriodSecs=1)
        resume()
    assert join.result() == [(ROWS, ROWS, ROWS * PAD)]
    assert db.run(JOIN) == [(ROWS, ROWS, ROWS * PAD)]


def test_a_join_survives_the_death_of_the_member_that_it_names(db, members):
    with in_the_middle(db, members[0]) as (join, _), dead(members[0]):
        assert join.result() == [(ROWS, ROWS, ROWS * PAD)]


def test_a_read_survives_a_primary_that_hangs(db, members):
    uri = f"mongodb://{members[0].address}/{DATABASE}?replicaSet=rs&socketTimeoutMS=2000"
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", uri)
    assert db.run(FIND) == [(1,)]
    with frozen(members[0]):
        assert db.run(FIND) == [(1,)]


def test_a_join_is_cancelled_in_the_middle(db, members):
    with in_the_middle(db, members[0]) as (join, resume):
        db.connection.cancel()
        assert join.exception().pgcode == "57014"
        resume()
    assert db.run(FIND) == [(1,)]


@pytest.mark.parametrize("down", [dead, frozen])
@pytest.mark.parametrize(
    "find", [FIND, FIND.replace("'c'", "'misspelt'")], ids=["c", "no"]
)
def test_a_set_without_a_primary(db, members, failure, down, find):
    uri = f"mongodb://{members[1].address}/{DATABASE}?replicaSet=rs"
    db.run("ALTER SERVER shop OPTIONS (SET uri %s)", uri)
    with down(members[0]), down(members[2]):
        for limit in (300, 2500):
            db.set({"statement_timeout": limit})
            assert failure(find).startswith("57014")
        db.run("RESET statement_timeout; ALTER SERVER shop OPTIONS (SET timeout '1s')")
        assert failure(find).startswith("08006")
