"""Behind PgBouncer in transaction mode, where clients take turns on one connection."""

import random
import socket
import subprocess
from contextlib import ExitStack

import pytest
from joins import wait_for
from psycopg2 import errors

from harness.process import HOST, free_port, server_account
from harness.session import Session

CONFIGURATION = """
[databases]
pooled = {conninfo}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""
BACKEND = "SELECT pg_backend_pid()"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.fixture
def clients(server, dbname, db, scratch):
    db.run("CREATE EXTENSION lookupjoin; CREATE TABLE t AS SELECT 1 AS id, 1 AS v")
    port, file = free_port(), scratch / "pgbouncer.ini"
    conninfo = server.conninfo(dbname)
    file.write_text(CONFIGURATION.format(conninfo=conninfo, host=HOST, port=port))
    with ExitStack() as stack:
        command = ["/usr/sbin/pgbouncer", file]
        pooler = stack.enter_context(subprocess.Popen(command, **server_account()))
        stack.callback(pooler.kill)
        wait_for(lambda: is_listening(port))
        pooled = f"host={HOST} port={port} dbname=pooled user=postgres"
        first, second = (stack.enter_context(Session(pooled)) for _ in range(2))
        assert first.value(BACKEND) == second.value(BACKEND)
        yield first, second


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_transactions_rows_stay_its_own(db, clients, end):
    db.run(
        """CREATE FOREIGN TABLE mine (id int) SERVER lookupjoin
           OPTIONS (key 'id', lifetime 'transaction')"""
    )
    first, second = clients
    first.run("BEGIN; INSERT INTO mine VALUES (1); SELECT lookupjoin.put(ROW(2)::mine)")
    assert first.run("TABLE mine") == [(1,), (2,)]
    first.run(end)
    assert second.run("TABLE mine") == []
    assert not second.value("SELECT lookupjoin.has(NULL::mine, 2)")


def test_a_refresh_and_a_replacement_reach_the_pool(db, clients):
    create = """SELECT lookupjoin.create_lookup('l', 'id', 't', lifetime => 'server',
                                                ttl => 999, replace => true)"""
    get = "SELECT (lookupjoin.get(NULL::l, 1)).v"
    db.run(create)
    for v, renewal in enumerate(["SELECT lookupjoin.refresh('l')", create], 1):
        assert [client.value(get) for client in clients] == [v, v]
        db.run("UPDATE t SET v = v + 1")
        db.run(renewal)
    assert [client.value(get) for client in clients] == [3, 3]


@pytest.mark.parametrize(
    "options",
    ["", ", lifetime => 'session'", ", lifetime => 'session', ttl => 'infinity'"],
)
def test_no_client_gets_anothers_rows(db, clients, options):
    db.run(
        f"""CREATE TABLE secrets (id int, tenant text, who name);
        INSERT INTO secrets SELECT 1, tenant, who
            FROM unnest('{{a,b}}'::text[]) tenant,
                 unnest('{{pg_monitor,pg_signal_backend}}'::name[]) who;
        ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON secrets
            USING (tenant = current_setting('app.tenant') AND who = current_user);
        SELECT lookupjoin.create_lookup('l', 'id', 'secrets' {options});
        GRANT SELECT ON secrets, l TO PUBLIC"""
    )
    chance = random.Random(1)
    for _ in range(200):
        client = chance.choice(clients)
        tenant, who = chance.choice("ab"), chance.choice(
            ["pg_monitor", "pg_signal_backend"]
        )
        client.run(f"BEGIN; SET LOCAL app.tenant = {tenant}; SET LOCAL ROLE {who}")
        source = chance.choice(["l", "l WHERE id = 1", "lookupjoin.get(NULL::l, 1)"])
        assert client.run(f"SELECT * FROM {source}") == [(1, tenant, who)]
        client.run(chance.choice(["COMMIT", "ROLLBACK"]))


def test_rows_outlast_a_transaction_only_by_choice(db, clients):
    db.run("CREATE FOREIGN TABLE mine (id int) SERVER lookupjoin OPTIONS (key 'id')")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="lifetime"):
        clients[0].run("INSERT INTO mine VALUES (1)")
