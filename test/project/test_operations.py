"""What docs/operations.md says, beyond the output that test_docs.py checks.

Lookups behind a pooler are in test_named_pooler.py, and older
releases in test_named_upgrade.py.
"""

import re

import pytest
from joins import join_to, make_tables, wait_for
from named.test_named_pooler import clients  # noqa: F401
from pages import PAGES, run_examples
from psycopg2 import OperationalError, errors

from harness.installation import staged
from harness.process import ROOT, CommandFailed, run, server_account
from harness.server import PRELOAD, Server, throwaway

PAGE = (ROOT / "docs/operations.md").read_text()
SETUP = PAGES["operations.md"][0]
JOIN = "SELECT o.id, c.name FROM orders o JOIN erp.customer c ON c.id = o.customer_id"
NAMED_JOIN = JOIN.replace("erp.", "")
GET = "SELECT (lookupjoin.get(NULL::customer, 42)).name"
LOADED = "SELECT count(*) = 1 FROM pg_settings WHERE name = 'lookupjoin.mode'"
CHECK = "SELECT * FROM lookupjoin.check()"
PRELOAD_SHOP = "ALTER DATABASE shop SET session_preload_libraries = lookupjoin"
MORE_LOOKUPS = """
    CREATE TABLE countries (code text PRIMARY KEY, name text);
    SELECT lookupjoin.create_lookup('country', 'code', 'countries', lifetime => 'server',
                                    writable => true);
    INSERT INTO country VALUES ('DE', 'Germany');
    GRANT SELECT ON country TO reports;
    CREATE FOREIGN TABLE seen (id int) SERVER lookupjoin
        OPTIONS (key 'id', lifetime 'session');
    INSERT INTO seen VALUES (1);
    CREATE TABLE address (code text CHECK (lookupjoin.has(NULL::country, code)));
    INSERT INTO address VALUES ('DE');
    CREATE MATERIALIZED VIEW names AS SELECT name FROM country"""


def block(language, words):
    """The page's one example that has these words."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.M | re.S)
    (found,) = [text for text in blocks if words in text]
    return found


def run_sql(server, words):
    return run_examples(server, "\\connect shop\n" + block("sql", words))


def run_shell(server, words, folder):
    env = server.client_environment()
    env["PATH"] = f"{server.installation.program('')}:{env['PATH']}"
    return run("sh", "-ec", block("sh", words), env=env, cwd=folder)


def library(installation):
    return installation.copied(installation.original("pkglibdir")) / "lookupjoin.so"


def check_more_lookups(db):
    assert db.run(CHECK) == []
    assert db.value(GET) == "Customer 42"
    assert db.run("SELECT * FROM address, names") == [("DE", "Germany")]
    assert db.run("TABLE seen") == []
    with pytest.raises(errors.CheckViolation):
        db.run("INSERT INTO address VALUES ('FR')")
    db.run("INSERT INTO country VALUES ('FR', 'France')")
    db.run("INSERT INTO address VALUES ('FR'); SET ROLE reports")
    assert db.run("SELECT code FROM country ORDER BY 1") == [("DE",), ("FR",)]


@pytest.fixture
def shop(new_server):
    """A server with the page's database, which does not preload the library."""
    server = new_server({})
    run_examples(server, SETUP)
    return server


@pytest.fixture
def own_installation():
    """One whose files a test may take away."""
    with staged() as installation:
        yield installation


def test_rolling_out(shop):
    local = "SELECT count(*) FROM remote.customer a JOIN remote.customer b USING (name)"

    def taken(user):
        with shop.connect("shop", user) as db:
            return [bool(db.lookup_nodes(sql, analyze=False)) for sql in (JOIN, local)]

    with shop.connect("shop") as earlier:
        earlier.run(
            """GRANT pg_read_all_data TO reports;
            CREATE USER MAPPING FOR reports SERVER erp
                OPTIONS (user 'postgres', password_required 'false')"""
        )
        assert taken("reports") == taken("postgres") == [False, False]
        run_sql(shop, "SET session_preload_libraries")
        assert (taken("reports"), taken("postgres")) == ([True, False], [False, False])
        run_sql(shop, "ALTER DATABASE shop RESET")
        assert taken("reports") == taken("postgres") == [True, True]

        assert not earlier.value(LOADED) and not earlier.lookup_nodes(JOIN)
        earlier.run(GET)
        assert earlier.value(LOADED) and earlier.lookup_nodes(JOIN)


def test_turning_it_off_reaches_open_connections(shop):
    shop.psql("-c", PRELOAD_SHOP, "-c", "ALTER ROLE reports SET lookupjoin.enabled = on")
    with shop.connect("shop") as db, shop.connect("shop", "reports") as exempt:
        rows = sorted(db.run(f"PREPARE kept AS {JOIN}; EXECUTE kept"))
        run_sql(shop, "ALTER SYSTEM SET")
        wait_for(lambda: db.value("SHOW lookupjoin.enabled") == "off")
        assert exempt.value("SHOW lookupjoin.enabled") == "on"
        assert not db.lookup_nodes(JOIN) and db.lookup_nodes("EXECUTE kept")
        db.run("DISCARD PLANS")
        assert not db.lookup_nodes("EXECUTE kept")
        assert sorted(db.run(JOIN)) == sorted(db.run(NAMED_JOIN)) == rows

        run_sql(shop, "ALTER SYSTEM RESET")
        wait_for(lambda: db.lookup_nodes(JOIN))


def test_dropping_the_extension_keeps_the_sources(shop):
    with shop.connect("shop") as db:
        db.run(MORE_LOOKUPS)
        with pytest.raises(errors.DependentObjectsStillExist, match="table country"):
            db.run("DROP EXTENSION lookupjoin")
        db.run("DROP EXTENSION lookupjoin CASCADE; INSERT INTO address VALUES ('XX')")
        assert db.run("SELECT to_regclass('country'), to_regclass('names')") == [
            (None, None)
        ]
        assert db.run("TABLE countries") == [("DE", "Germany")]
        assert len(db.run(JOIN)) == 1000


def test_getting_in_when_the_files_went_first(own_installation, tmp_path):
    with throwaway(own_installation, {}) as server:
        server.psql("-c", "CREATE DATABASE shop", "-c", PRELOAD_SHOP)
        library(own_installation).unlink()
        with pytest.raises(OperationalError, match="lookupjoin"):
            server.connect("shop")
        run_shell(server, "PGOPTIONS", tmp_path)
        with server.connect("shop") as db:
            assert not db.value(LOADED)


def test_a_server_that_preloads_never_reads_the_file_again(own_installation):
    """Not for a new connection, a loader or a parallel worker."""
    with throwaway(own_installation, PRELOAD) as server:
        run_examples(server, SETUP)
        library(own_installation).unlink()
        library(own_installation).write_text("no library")
        with server.connect("shop") as db:
            assert db.value(GET) == "Customer 42"
            assert db.value("SELECT loads FROM lookupjoin.shared_stats") == 1
            db.set({"lookupjoin.mode": "once", "min_parallel_table_scan_size": 0})
            db.set({"parallel_setup_cost": 0, "parallel_tuple_cost": 0})
            local = JOIN.replace("erp.", "remote.")
            assert db.plan(local)["Workers Launched"] > 0 and db.lookup_nodes(local)
        server.check_log()


def pg_upgrade(old, new, *options):
    run(
        new.installation.program("pg_upgrade"),
        *("--old-bindir", old.installation.program(""), "--old-datadir", old.data),
        *("--new-bindir", new.installation.program(""), "--new-datadir", new.data),
        *("--old-port", old.port, "--new-port", new.port),
        *("--username", "postgres", "--no-sync", *options),
        **server_account() | {"cwd": new.folder},
    )


def successor(old, installation, folder):
    """Stops a server, and makes an empty one to upgrade it into."""
    old.stop()
    new = Server(installation, folder, {})
    new.initialize()
    return new


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_pg_upgrade(new_server, installation, scratch, release):
    old = new_server({})
    versioned = f"EXTENSION lookupjoin VERSION '{release}'"
    run_examples(old, SETUP.replace("EXTENSION lookupjoin", versioned))
    old.psql("-c", MORE_LOOKUPS, "-c", GET, "-c", PRELOAD_SHOP, dbname="shop")
    new = successor(old, installation, scratch)
    pg_upgrade(old, new)
    new.port = old.port  # where the foreign server points
    with new, new.connect("shop") as db:
        assert db.lookup_nodes(JOIN)
        version = "SELECT extversion FROM pg_extension WHERE extname = 'lookupjoin'"
        assert db.value(version) == release
        assert run_sql(new, "ALTER EXTENSION") == ""
        check_more_lookups(db)
    new.check_log()


def test_pg_upgrade_looks_only_for_the_library_of_an_extension(new_server, scratch):
    old = new_server({})
    old.psql("-c", "CREATE DATABASE shop", "-c", PRELOAD_SHOP)
    old.psql("-c", "CREATE EXTENSION lookupjoin")
    with staged(with_extension=False) as bare:
        new = successor(old, bare, scratch)
        with pytest.raises(CommandFailed, match="loadable libraries"):
            pg_upgrade(old, new, "--check")
        with old:
            old.psql("-c", "DROP EXTENSION lookupjoin")
        pg_upgrade(old, new, "--check")
        with pytest.raises(CommandFailed):
            pg_upgrade(old, new)
        logs = "".join(log.read_text() for log in new.data.rglob("pg_upgrade_dump*.log"))
        assert 'could not access file "lookupjoin"' in logs


def test_dump_and_restore(shop, new_server, tmp_path):
    shop.psql("-c", MORE_LOOKUPS, "-c", GET, "-c", PRELOAD_SHOP, dbname="shop")
    assert "(0 rows)" in run_shell(shop, "pg_restore", tmp_path)
    with shop.connect("shop_copy") as db:
        assert not db.value(LOADED)
        check_more_lookups(db)

    other = new_server({})
    other.psql("-c", "CREATE ROLE reports")
    other.client("pg_restore", "--create", "--dbname=postgres", tmp_path / "shop.dump")
    with other.connect("shop") as db:
        assert db.lookup_nodes(JOIN)
        check_more_lookups(db)


def test_joins_behind_a_pooler(db, clients):  # noqa: F811
    """The two clients take turns on one server connection."""
    make_tables(db, 3)
    first, second = clients
    first.run("BEGIN; SET LOCAL lookupjoin.mode = reload")
    assert first.lookup_nodes(join_to("far"))[0]["Lookup Requests"] == 3
    first.run("COMMIT")
    db.run("UPDATE dim SET name = 'new'")
    assert second.lookup_nodes(join_to("far"))[0]["Lookup Mode"] == "auto"
    assert sorted(second.run(join_to("far"))) == [(1, "new"), (2, "new"), (3, None)]


def test_a_standby_and_its_promotion(shop, new_server):
    shop.psql("-c", MORE_LOOKUPS, "-c", PRELOAD_SHOP, dbname="shop")
    with shop.connect("shop") as db, new_server({}, shop).connect("shop") as standby:
        assert standby.lookup_nodes(JOIN)
        assert db.value(GET) == standby.value(GET) == "Customer 42"
        assert standby.value("SELECT lookupjoin.put(ROW(2)::seen)")
        with pytest.raises(errors.ReadOnlySqlTransaction):
            standby.run("SELECT lookupjoin.put(('FR', 'France')::country)")

        followed = "SELECT (lookupjoin.get(NULL::country, 'DE')).name"
        assert standby.value(followed) == "Germany"
        db.run("UPDATE countries SET name = 'BRD'")
        wait_for(lambda: standby.value("SELECT name FROM countries") == "BRD")
        assert standby.value(followed) == "BRD"

        db.run("UPDATE remote.customer SET name = 'Ada' WHERE id = 42")
        standby.run("SELECT lookupjoin.refresh('customer')")
        assert (db.value(GET), standby.value(GET)) == ("Customer 42", "Ada")
        db.run("UPDATE remote.customer SET name = 'Ben' WHERE id = 42")
        db.run("SELECT lookupjoin.invalidate('customer')")
        wait_for(lambda: standby.value(GET) == "Ben")

        assert standby.value("SELECT pg_promote()")
        standby.run("UPDATE country SET name = 'Deutschland'")
        assert (standby.value(followed), standby.value(GET)) == ("Deutschland", "Ben")


def test_a_standby_without_the_files(shop):
    with staged(with_extension=False) as bare, throwaway(bare, {}, shop) as standby:
        shop.psql("-c", PRELOAD_SHOP, "-c", "CREATE TABLE later ()")
        with standby.connect() as db:
            wait_for(lambda: db.value("SELECT to_regclass('later')"))
        with pytest.raises(OperationalError, match="lookupjoin"):
            standby.connect("shop")


def test_the_comparison_finds_a_difference(shop):
    """Here the query's rows depend on the setting."""
    compare = block("sql", "CREATE TEMP VIEW doubted")
    assert JOIN in compare
    differing = "SELECT current_setting('lookupjoin.enabled') AS enabled"
    script = "LOAD 'lookupjoin';" + compare.replace(JOIN, differing)
    assert run_examples(shop, script) == "extra|on\nmissing|off\n"
