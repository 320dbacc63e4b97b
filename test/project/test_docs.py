"""The manual's examples print what it shows (see pages.py), and its links resolve.

Each page runs a second time with every query in a PL/pgSQL procedure, where some names,
such as "found", mean something else.
"""

import re

import pytest
from pages import EXAMPLES, FILES, PAGES, check_examples, is_excerpt, run_examples

from bench import report
from harness.process import ROOT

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


@pytest.mark.parametrize("page", sorted(set(PAGES) - ELSEWHERE))
def test_examples_print_what_is_shown(new_server, page):
    check_examples(new_server(), EXAMPLES[page])


@pytest.mark.parametrize("page", sorted(set(PAGES) - ELSEWHERE))
def test_examples_run_in_a_procedure(new_server, page):
    run_examples(new_server(), STATEMENT.sub(in_procedure, "\n".join(PAGES[page])))


def test_the_tutorial_starts_with_a_whole_table(new_server):
    assert "rows=500000" in run_examples(new_server(), "\n".join(PAGES["tutorial.md"]))


@pytest.mark.parametrize(
    "shown, matches",
    [
        ("a | b\n--+--\n1 | 20kB", True),
        ("a | b\n...\n3 | ...", True),
        ("a | b\n1 | 0kB", False),
        ("a | b\n3 | 0kB", False),
        ("3 | 0kB\n...\na | b", False),
        ("a | b\n(0 rows)", False),
        ("3 | 0kB\n(2 rows)", True),
        ("a", False),
        ("b", False),
    ],
)
def test_what_counts_as_the_same_output(shown, matches):
    printed = " a |  b\n---+------\n 1 | 16kB\n 3 | 0kB\n(2 rows)\n"
    assert is_excerpt(shown, printed) == matches


def test_the_benchmarks_open_with_figures_of_their_full_table():
    page = report.PAGE.read_text()
    assert report.section(page, "summary") == report.summary(
        report.section(page, "figures")
    )


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*FILES, ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []
