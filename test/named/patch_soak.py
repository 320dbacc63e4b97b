"""Thousands of patches in a row.  "make test-soak" runs it."""

from test_named_patches import REFRESH, change, check, declare, settled_size


def test_more_patches_than_a_table_has_blocks(db):
    """Each takes a block, and together they change less than an eighth of the rows."""
    declare(db, rows=60000)
    db.run("CREATE INDEX ON t (n); CREATE INDEX ON t (edition)")
    sizes = []
    for edition in range(2, 2100):
        change(db, edition, f"n = {edition}")
        db.run(REFRESH)
        sizes.append(settled_size(db))
    check(db)
    assert sizes[1900] > sizes[0] and sizes[-1] < sizes[1900]
