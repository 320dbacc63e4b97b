"""The smallest memory limit holds, also for rows whose widths differ."""

import pytest
from joins import checked_nodes, use


@pytest.mark.parametrize("mode", ["once", "cached"])
@pytest.mark.parametrize("limit_kb", [64, 128])
def test_the_peak_stays_within_the_limit(db, mode, limit_kb):
    db.run(
        """CREATE TABLE m AS SELECT n AS id, n * 7 % 2500 AS key,
                repeat('m', n % 300) AS short, repeat('n', n * n % 1500) AS long
            FROM generate_series(1, 1500) n;
        CREATE TABLE d AS SELECT n AS id, n % 2200 AS key, repeat('x', 100) AS short,
                repeat('y', n * n % 1200) AS long
            FROM generate_series(1, 3000) n;
        CREATE INDEX ON d (id); CREATE INDEX ON d (key); ANALYZE m, d"""
    )
    use(db, mode, memory_limit=f"{limit_kb}kB")
    for sql in (
        "SELECT m.id, d.short FROM m LEFT JOIN d USING (key)",
        "SELECT m.short, d.short FROM m LEFT JOIN d USING (key)",
        "SELECT m.long, d.id FROM m LEFT JOIN d USING (key)",
        "SELECT m.long, d.long FROM m LEFT JOIN d USING (key)",
        "SELECT m.id, d.long FROM m LEFT JOIN d USING (key)",
        "SELECT m.short, d.short FROM m LEFT JOIN d ON d.key = m.key OR d.id = m.id",
    ):
        assert checked_nodes(db, sql)[0]["Peak Memory Usage"] <= limit_kb, sql
