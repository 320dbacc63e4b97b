"""Hypertables, whose compressed rows lie outside their chunks' heaps."""

import io

import pytest
from joins import checked_nodes, every_mode, use
from neighbours import beside

from harness.server import throwaway

COMPRESS = """SELECT compress_chunk(c) FROM show_chunks('reading', older_than => 10000) c;
INSERT INTO reading VALUES (5, 7, 'late')"""
COUNT = "SELECT lookupjoin.match_count(NULL::readings, 7)"


@pytest.fixture(scope="module", params=[True, False], ids=["first", "last"])
def shared_server(request, installation):
    settings = beside(installation, "timescaledb", first=request.param)
    with throwaway(installation, settings) as running:
        yield running


@pytest.fixture(autouse=True)
def tables(db):
    db.run("CREATE EXTENSION timescaledb")
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE TABLE reading (at int NOT NULL, sensor int, note text);
        SELECT create_hypertable('reading', 'at', chunk_time_interval => 10000);
        CREATE INDEX ON reading (sensor);
        INSERT INTO reading SELECT n, n % 1000 FROM generate_series(0, 39999) n;
        ALTER TABLE reading SET (timescaledb.compress,
                                 timescaledb.compress_segmentby = 'sensor');
        CREATE TABLE wanted AS SELECT n * 7 AS sensor FROM generate_series(1, 20) n;
        ANALYZE"""
    )


@every_mode
@pytest.mark.parametrize(
    "side",
    [
        "reading",
        "(SELECT * FROM reading WHERE sensor < 100)",
        "(SELECT * FROM reading WHERE sensor > (SELECT min(sensor) FROM wanted))",
        "(SELECT sensor, count(*) FROM reading GROUP BY sensor)",
        "(SELECT * FROM (SELECT DISTINCT * FROM reading) s WHERE at > (SELECT 9))",
        "(SELECT * FROM _timescaledb_internal._hyper_1_1_chunk WHERE sensor < 100)",
    ],
)
def test_a_partly_compressed_chunk_loses_no_row(db, mode, side):
    db.run(COMPRESS)
    use(db, mode)
    checked_nodes(db, f"SELECT * FROM wanted LEFT JOIN {side} r USING (sensor)")


@pytest.mark.parametrize("lifetime", ["transaction", "session", "server"])
def test_a_lookup_keeps_up_with_compression_and_copy(db, lifetime):
    db.run(
        f"""SELECT lookupjoin.create_lookup('readings', key => 'sensor', mode => 'once',
            source => 'reading', on_duplicate => 'all', lifetime => '{lifetime}')"""
    )
    db.run("BEGIN")
    assert db.value(COUNT) == 40
    db.connection.cursor().copy_expert(
        "COPY reading FROM STDIN", io.StringIO("6\t7\tc\n")
    )
    assert db.value(COUNT) == 41
    db.run("COMMIT")
    db.run(COMPRESS)
    assert db.value(COUNT) == 42
    db.run("DELETE FROM reading WHERE sensor = 7 AND at < 10000")
    assert db.value(COUNT) == 30


@every_mode
@pytest.mark.parametrize(
    "rest",
    [
        "USING wanted w WHERE w.sensor = reading.at",
        "WHERE at IN (TABLE wanted)",
        "USING wanted_lookup w WHERE w.sensor = reading.at",
        "WHERE at = (SELECT sensor FROM far WHERE far.sensor = reading.sensor)",
    ],
)
def test_a_delete_with_a_join_spares_the_other_compressed_rows(db, mode, rest):
    """Without a join in sight, TimescaleDB drops whole batches by the scan's filter."""
    db.run(COMPRESS)
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        """CREATE FOREIGN TABLE far (sensor int) SERVER loop
            OPTIONS (table_name 'wanted');
        SELECT lookupjoin.create_lookup('wanted_lookup', 'sensor', 'wanted')"""
    )
    use(db, mode)
    db.run(f"DELETE FROM reading {rest}")
    assert db.value("SELECT count(*) FROM reading") == 40001 - 20


def test_a_lookup_of_a_chunk_sees_an_insert_into_its_hypertable(db):
    db.run(
        """SELECT lookupjoin.create_lookup('readings', key => 'sensor',
            source => '_timescaledb_internal._hyper_1_1_chunk', on_duplicate => 'all')"""
    )
    db.run("BEGIN")
    assert db.value(COUNT) == 10
    db.run("INSERT INTO reading VALUES (5, 7)")
    assert db.value(COUNT) == 11


@every_mode
def test_a_key_of_another_type_is_not_left_to_a_bloom_filter(db, mode):
    db.run(
        """CREATE TABLE named (at int NOT NULL, label name);
        SELECT create_hypertable('named', 'at', chunk_time_interval => 100);
        CREATE INDEX ON named (label);
        INSERT INTO named SELECT n, n FROM generate_series(1, 400) n;
        ALTER TABLE named SET (timescaledb.compress, timescaledb.compress_segmentby = '');
        SELECT compress_chunk(c) FROM show_chunks('named') c"""
    )
    use(db, mode)
    sql = "SELECT count(label) FROM wanted LEFT JOIN named ON label = sensor::text"
    assert db.value(sql) == 20 and db.lookup_nodes(sql)[0]["Lookup Keys Sent"] == 0
