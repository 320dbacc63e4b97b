"""Connections and roles that write, SET, grant, alter, roll back and probe at random.

Each answer must be one that a plain query of the source could have given that session,
within the lookup's age.  $STEPS and $SEED set the length and the dice.
"""

import math
import os
import random
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import monotonic

import pytest

STEPS = int(os.environ.get("STEPS", 4000))
SEED = int(os.environ.get("SEED", 1))
KEYS = range(6)
ROLES = ["model_a", "model_b"]
ZONES = {"UTC": 1, "Asia/Tokyo": 2}  # and the day of the month that the view gives there
SOURCES = {  # and their tables
    "plain": "plain",
    "dated": "plain",
    "fetched": "plain",
    "guarded": "guarded",
    "far": "remote",
}
AGES = {  # seconds
    "": 0,
    "mode 'once'": 0,
    "mode 'reload'": 0,
    "lifetime 'session'": 300,
    "lifetime 'session', mode 'once', ttl '50 ms'": 0.05,
    "lifetime 'session', mode 'cached', ttl 'infinity'": math.inf,
    "lifetime 'server'": 300,
    "lifetime 'server', ttl 'infinity'": math.inf,
}
# A value's lowest bits say which tenant and which role may see it in "guarded".
SETUP = """
    CREATE EXTENSION lookupjoin;
    CREATE ROLE model_a; CREATE ROLE model_b; CREATE ROLE model_group;
    GRANT model_group TO model_a, model_b;
    CREATE TABLE plain (k int PRIMARY KEY, v int) PARTITION BY HASH (k);
    CREATE TABLE even PARTITION OF plain FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF plain FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE guarded (LIKE plain INCLUDING ALL);
    CREATE TABLE remote (LIKE plain INCLUDING ALL);
    CREATE FOREIGN TABLE far (k int, v int) SERVER loop OPTIONS (table_name 'remote');
    CREATE VIEW dated AS SELECT k,
        v * extract(day FROM timestamptz '2024-01-01 20:00Z')::int AS v FROM plain;
    CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE plpgsql
        AS $$ BEGIN RETURN (current_setting('app.tenant')::int + shift()) % 2; END $$;
    CREATE FUNCTION fetch_all() RETURNS SETOF plain STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT k, v + shift() FROM plain; END';
    CREATE VIEW fetched AS SELECT * FROM fetch_all();
    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON guarded
        USING (v % 2 = tenant() AND v / 2 % 2 = (current_user = 'model_b')::int);
    GRANT SELECT ON guarded TO model_group;
    CREATE FUNCTION write(name text, k int, v int) RETURNS void SECURITY DEFINER
    LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('DELETE FROM %I WHERE k = $1', name) USING k;
        EXECUTE format('INSERT INTO %I SELECT $1, $2 WHERE $2 > 0', name) USING k, v;
    END $$;
    CREATE FUNCTION is_refused(query text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE query; RETURN false;
    EXCEPTION WHEN insufficient_privilege THEN RETURN true;
    END $$"""
SHIFT = """CREATE OR REPLACE FUNCTION shift() RETURNS int STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN {}; END'"""
PROBES = [
    "SELECT (lookupjoin.get(NULL::{0}, {1})).v",
    "SELECT max(v) FROM {0} WHERE k = {1}",
    "SELECT max(v) FROM {0} WHERE k + 0 = {1}",
    "SELECT max(v) FROM generate_series({1}, {1}) k JOIN {0} USING (k)",
]
ALTERATIONS = [
    "ALTER TABLE guarded ADD extra int; ALTER TABLE guarded DROP extra",
    "ALTER TABLE odd RENAME TO other; ALTER TABLE other RENAME TO odd",
    "VACUUM FULL even",
    "ANALYZE plain, guarded",
]


@dataclass
class State:
    """What a rollback undoes."""

    role: str = ROLES[0]
    tenant: int = 0
    zone: str = "UTC"
    writes: dict = field(default_factory=dict)

    def copy(self):
        return State(self.role, self.tenant, self.zone, dict(self.writes))


class Client:
    def __init__(self, db):
        self.db = db
        self.state = State()
        self.saved = []  # at the start of its transaction, and at each savepoint
        self.began = None
        self.locked = set()
        db.run("SET ROLE model_a; SET app.tenant = 0; SET TimeZone = UTC")


class Model:
    def __init__(self, admin, clients):
        self.admin, self.clients = admin, clients
        self.chance = random.Random(SEED)
        self.serial = self.shift = 0
        self.members = set(ROLES)
        # By table and key: each value, and when it was replaced at the latest.
        self.history = {
            (t, k): [[None, math.inf]] for t in SOURCES.values() for k in KEYS
        }
        self.lookups, self.voided = {}, {}
        for source in SOURCES:
            for n, (options, age) in enumerate(AGES.items()):
                name, followed = f"{source}_{n}", source == SOURCES[source] and age == 300
                self.lookups[name] = source, 0 if followed else age
                self.voided[name] = []
                admin.run(
                    f"""CREATE FOREIGN TABLE {name} (k int, v int) SERVER lookupjoin
                        OPTIONS (key 'k', source '{source}' {options and ","} {options});
                    GRANT SELECT ON {name} TO PUBLIC"""
                )

    def commit(self, writes):
        for row, value in writes.items():
            self.history[row][-1][1] = monotonic()
            self.history[row].append([value, math.inf])

    def shown(self, source, value, state):
        """What the source's query makes of a value of its table."""
        if value is None:
            return None
        if source == "guarded":
            tenant, role = (state.tenant + self.shift) % 2, ROLES.index(state.role)
            return value if value % 4 == tenant + 2 * role else None
        if source == "dated":
            return value * ZONES[state.zone]
        return value + self.shift * (source == "fetched")

    def possible(self, client, name, key, age):
        source = self.lookups[name][0]
        row = SOURCES[source], key
        if row in client.state.writes:
            return {self.shown(source, client.state.writes[row], client.state)}
        began = client.began or monotonic()
        voided = next((t for t in reversed(self.voided[name]) if t < began), -math.inf)
        values = set()
        for value, replaced in reversed(self.history[row]):
            if replaced < max(began - age, voided):
                break
            values.add(self.shown(source, value, client.state))
        return values

    def probe(self, client):
        name, key = self.chance.choice(list(self.lookups)), self.chance.choice(KEYS)
        source, age = self.lookups[name]
        query = self.chance.choice(PROBES).format(name, key)
        if source == "guarded" and client.state.role not in self.members:
            assert client.db.value("SELECT is_refused(%s)", query), query
            return
        possible = self.possible(client, name, key, age)
        assert client.db.value(query) in possible, (query, client.state)
        if source == "guarded":  # so that the model is checked too
            plain = client.db.value(f"SELECT max(v) FROM guarded WHERE k = {key}")
            assert plain in self.possible(client, name, key, 0)

    def write(self, client):
        """Only rows that it neither waits for nor conflicts on."""
        table, key = row = self.chance.choice(list(self.history))
        changed = self.history[row][-2][1] if len(self.history[row]) > 1 else 0
        if any(row in c.locked for c in self.clients if c is not client) or (
            client.began and (table == "remote" or changed > client.began)
        ):
            return
        self.serial += 4
        value = self.chance.choice([None, *range(self.serial, self.serial + 4)])
        client.db.run("SELECT write(%s, %s, %s)", table, key, value)
        if client.began:
            client.locked.add(row)
            client.state.writes[row] = value
        else:
            self.commit({row: value})

    def set(self, client):
        state = client.state
        state.role, state.tenant, state.zone = self.chance.choice(
            [
                (self.chance.choice(ROLES), state.tenant, state.zone),
                (state.role, self.chance.randrange(2), state.zone),
                (state.role, state.tenant, self.chance.choice(list(ZONES))),
            ]
        )
        client.db.set(
            {"role": state.role, "app.tenant": state.tenant, "TimeZone": state.zone}
        )

    def begin(self, client):
        client.saved.append(client.state.copy())
        if client.began:
            client.db.run("SAVEPOINT s")
            return
        client.began = monotonic()
        level = self.chance.choice(["READ COMMITTED", "REPEATABLE READ"])
        client.db.run(f"BEGIN ISOLATION LEVEL {level}")

    def end(self, client):
        if not client.began:
            return
        if self.chance.random() < 0.5:
            client.db.run("COMMIT")
            self.commit(client.state.writes)
            client.state.writes, client.saved = {}, []
        else:
            client.state = client.saved.pop()
            client.db.run("ROLLBACK TO s; RELEASE s" if client.saved else "ROLLBACK")
        if not client.saved:
            client.began, client.locked = None, set()

    def renew(self, _):
        name = self.chance.choice(list(self.lookups))
        shared = int(name[-1]) >= 6 and self.chance.random() < 0.5
        function = "refresh" if shared else "invalidate"
        self.admin.run(f"SELECT lookupjoin.{function}('{name}')")
        self.voided[name].append(monotonic())

    def grant(self, _):
        role = self.chance.choice(ROLES)
        self.members ^= {role}
        command = "GRANT {} TO {}" if role in self.members else "REVOKE {} FROM {}"
        self.admin.run(command.format("model_group", role))
        self.catch_up()

    def replace_function(self, _):
        self.shift = 1 - self.shift
        self.admin.run(SHIFT.format(self.shift))
        self.catch_up()

    def catch_up(self):
        """A plain query hears of a change only when it takes a lock that it lacks."""
        for client in self.clients:
            client.db.run("SELECT FROM plain_2 LIMIT 0")

    def alter(self, _):
        for client in self.clients:
            while client.began:
                self.end(client)
        self.admin.run(self.chance.choice(ALTERATIONS))

    def step(self):
        weights = {
            self.probe: 600,
            self.write: 130,
            self.set: 90,
            self.begin: 50,
            self.end: 70,
            self.renew: 15,
            self.grant: 4,
            self.replace_function: 2,
            self.alter: 1,
        }
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        action(self.chance.choice(self.clients))


@pytest.fixture
def own_server(new_server):
    """Roles belong to a whole server."""
    return new_server({"max_connections": 50})


def test_every_answer_is_one_that_the_source_could_have_given(own_server):
    with own_server.connect() as admin:
        admin.add_server("loop", own_server.port, "postgres")
        admin.run(f"{SHIFT.format(0)}; {SETUP}; SET app.tenant = 0")
        with ExitStack() as stack:
            sessions = [stack.enter_context(own_server.connect()) for _ in range(3)]
            model = Model(admin, [Client(db) for db in sessions])
            for number in range(1, STEPS + 1):
                model.step()
                if number % 10000 == 0:
                    print(f"{number} steps", flush=True)
        assert admin.value("SELECT sum(loads) FROM lookupjoin.shared_stats") > 0
