"""Shows lookup joins at work between two throwaway servers."""

import textwrap
import time
from pathlib import Path

from harness.installation import staged
from harness.process import CommandFailed, run_program
from harness.server import PRELOAD, Server, throwaway
from harness.session import plan_nodes, remote_traffic

HERE = Path(__file__).parent

MAKERS = """\
SELECT m.name AS maker, count(*) AS sightings
FROM sighting s LEFT JOIN remote.maker m ON m.prefix = prefix_of(s.device)
GROUP BY 1 ORDER BY 2 DESC, 1"""
CUSTOMERS = """\
SELECT count(*) AS orders, count(DISTINCT c.country) AS countries, min(c.name)
FROM orders o JOIN remote.customer c ON c.id = o.customer_id"""
MARKETS = """\
SELECT k.market, count(*) AS customers, max(c.id) AS newest
FROM remote.customer c JOIN country k ON k.id = c.country GROUP BY 1 ORDER BY 1"""
LOOP = """\
CREATE FUNCTION highest_name() RETURNS text LANGUAGE plpgsql AS $$
DECLARE o record; found_name text; highest text := '';
BEGIN
  FOR o IN SELECT * FROM orders LOOP
    SELECT name INTO found_name FROM remote.customer WHERE id = o.customer_id;
    highest := greatest(highest, found_name);
  END LOOP;
  RETURN highest;
END $$"""

CONTENDERS = {"stock": {"lookupjoin.enabled": "off"}} | {
    mode: {"lookupjoin.mode": mode} for mode in ("once", "reload", "cached", "auto")
}


def heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}\n", flush=True)


def show(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "    "), end="\n\n", flush=True)


def compare(server: Server, query: str) -> None:
    """Show a query's answer and plan, then what it costs in stock and in each mode."""
    show(query)
    show(server.psql("-c", f"{query} LIMIT 6"))
    show(server.psql("-Atc", f"EXPLAIN (ANALYZE, COSTS off, TIMING off) {query}"))
    lines = [f"{'':8}{'time':>10}{'requests':>12}{'rows fetched':>16}"]
    answers = []
    for name, settings in CONTENDERS.items():
        with server.connect() as session:
            session.set(settings)
            requests, rows = remote_traffic(session.plan(query))
            start = time.perf_counter()
            answers.append(session.run(query))
            milliseconds = 1000 * (time.perf_counter() - start)
        lines.append(f"{name:8}{milliseconds:>7,.0f} ms{requests:>12,}{rows:>16,}")
        if answers[-1] != answers[0]:
            raise CommandFailed(f"The answer in mode {name} is not stock PostgreSQL's.")
    show("\n".join(lines))
    print("The answers agree.")


def run_loop(server: Server) -> None:
    """Show what a stored function's loop costs, with nothing changed but a setting."""
    show(LOOP)
    server.psql("-c", LOOP)
    lines, answers = [], set()
    for name in ("stock", "auto"):
        with server.connect() as session:
            session.set(CONTENDERS[name])
            session.run("SELECT FROM remote.customer LIMIT 1")  # connects
            start = time.perf_counter()
            answers.add(session.value("SELECT highest_name()"))
            lines.append(f"{name:8}{1000 * (time.perf_counter() - start):>7,.0f} ms")
    show("\n".join(lines))
    if len(answers) > 1:
        raise CommandFailed("The loop's answer is not stock PostgreSQL's.")
    print("The answers agree.")


def add_up(server: Server, query: str) -> None:
    """Show a report, and the rows that travel for it without totals and with them."""
    show(query)
    show(server.psql("-c", query))
    lines = [f"{'':8}{'time':>10}{'rows fetched':>16}"]
    answers = []
    for name in ("stock", "auto"):
        with server.connect() as session:
            session.set(CONTENDERS[name])
            plan = session.plan(query)
            sent = [node for node in plan_nodes(plan) if node.get("Remote Totals")]
            rows = sent[0]["Lookup Rows Fetched"] if sent else remote_traffic(plan)[1]
            start = time.perf_counter()
            answers.append(session.run(query))
            milliseconds = 1000 * (time.perf_counter() - start)
        lines.append(f"{name:8}{milliseconds:>7,.0f} ms{rows:>16,}")
    show("\n".join(lines))
    if not sent or answers[0] != answers[1]:
        raise CommandFailed("No totals were sent, or they are not stock PostgreSQL's.")
    print("The remote server added up the rows, and the totals agree.")


def load_with_rejects(server: Server) -> None:
    show(server.psql("--echo-all", "-f", HERE / "named.sql"))
    with server.connect() as session:
        read, loaded, rejected = (
            session.value(f"SELECT count(*) FROM {table}")
            for table in ("sighting", "enriched", "rejected")
        )
    print(f"{read:,} rows read: {loaded:,} loaded and {rejected:,} rejected.")
    if read != loaded + rejected:
        raise CommandFailed("The counts do not add up.")


def main() -> int:
    print("Building the extension and starting two throwaway servers...", flush=True)
    with (
        staged() as installation,
        throwaway(installation, PRELOAD) as local,
        throwaway(installation, {}) as remote,
    ):
        remote.psql("-f", HERE / "remote.sql")
        with local.connect() as session:
            session.add_server("remote", remote.port, "postgres")
        local.psql("-f", HERE / "local.sql")

        heading(
            "1. Who made these 5,000 devices?  The IEEE registry is on another server"
        )
        compare(local, MAKERS)
        heading("2. Joining 3,000 orders to a million remote customers")
        compare(local, CUSTOMERS)
        heading("3. The same lookups, one at a time in a stored function's loop")
        run_loop(local)
        heading("4. Counting those customers by a market that only we know")
        add_up(local, MARKETS)
        heading("5. A named lookup, with rejects for the keys that it lacks")
        load_with_rejects(local)
    return 0


if __name__ == "__main__":
    run_program(main)
