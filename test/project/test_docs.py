"""Every SQL example in the manual runs: see pages.py.

Each page runs a second time with every query in a PL/pgSQL procedure, where some names,
such as "found", mean something else.
"""

import re

import pytest
from pages import PAGES, run_examples

# These need another server, and run with the tests of the connectors or of Citus.
ELSEWHERE = {"mongodb.md", "hbase.md", "other-sources.md", "neighbours.md"}
STATEMENT = re.compile(r"^([A-Z]+)\b[^;]*;", re.M)
READS = {"SELECT", "WITH", "TABLE", "EXPLAIN"}
WRITES = {"INSERT", "UPDATE", "DELETE"}


def in_procedure(match):
    query, command = match[0], match[1]
    if command not in READS | WRITES or ":'" in query:  # psql fills in no quoted text
        return query
    writes = not WRITES.isdisjoint(query.replace("FOR UPDATE", "").split())
    if command == "EXPLAIN" or "RETURNING" in query or not writes:
        query = f"FOR example_row IN {query[:-1]} LOOP END LOOP;"
    return f"""CREATE OR REPLACE PROCEDURE public.example() LANGUAGE plpgsql AS $example$
        DECLARE example_row record; BEGIN {query} END $example$;
        CALL public.example();"""


@pytest.mark.parametrize("place", ["psql", "procedure"])
@pytest.mark.parametrize("page", sorted(set(PAGES) - ELSEWHERE))
def test_examples_run(new_server, page, place):
    script = "\n".join(PAGES[page])
    if place == "procedure":
        script = STATEMENT.sub(in_procedure, script)
    run_examples(new_server(), script)


@pytest.mark.parametrize(
    "page, printed",
    [
        ("tutorial.md", "rows=500000"),
        ("tutorial.md", "Requests: 1  Lookup Keys Sent: 1000  Lookup Rows Fetched: 998"),
        ("tutorial.md", "Dear Customer 42|Dear customer\n998|2\n"),
        ("advise.md", "customer|whole|the source does not filter on this key\n"),
        ("advise.md", "Create an index there for column number.\n"),
    ],
)
def test_a_page_prints_what_it_shows(new_server, page, printed):
    assert printed in run_examples(new_server(), "\n".join(PAGES[page]))
