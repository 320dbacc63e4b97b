"""A connection to a test server, and the lookup joins in its plans."""

from typing import Any, Iterator

import psycopg2

from harness.process import CONNECTIONS, HOST

Node = dict[str, Any]


def plan_nodes(node: Node) -> Iterator[Node]:
    """A node of a JSON plan and all below it, parents first."""
    yield node
    for child in node.get("Plans", []):
        yield from plan_nodes(child)


def lookup_nodes(plan: Node) -> list[Node]:
    nodes = plan_nodes(plan)
    return [n for n in nodes if n.get("Custom Plan Provider") == "LookupJoin"]


def remote_traffic(plan: Node) -> tuple[int, int]:
    """Requests made and rows fetched by an analyzed plan with one foreign table."""
    counts = [
        (n["Lookup Requests"], n["Lookup Rows Fetched"]) for n in lookup_nodes(plan)
    ]
    counts += [
        (n["Actual Loops"], round(n["Actual Loops"] * n["Actual Rows"]))
        for n in plan_nodes(plan)
        if n["Node Type"] == "Foreign Scan"
    ]
    return counts[0]


class Session:
    """In autocommit, like psql.  Arguments after a statement fill its %s marks."""

    def __init__(self, conninfo: str) -> None:
        self.connection = psycopg2.connect(conninfo, client_encoding="UTF8")
        self.connection.autocommit = True
        CONNECTIONS.add(self.connection)
        self.pid = self.connection.get_backend_pid()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def run(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        """Run statements and return the last one's rows, if it has any."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, arguments or None)
            return [] if cursor.description is None else list(cursor)

    def value(self, sql: str, *arguments: object) -> Any:
        ((value,),) = self.run(sql, *arguments)
        return value

    def set(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            self.run("SELECT set_config(%s, %s, false)", name, str(value))

    def plan(self, sql: str, analyze: bool = True) -> Node:
        """The top node of a statement's plan.  ANALYZE runs the statement."""
        options = "ANALYZE, TIMING off, FORMAT JSON" if analyze else "FORMAT JSON"
        return dict(self.value(f"EXPLAIN ({options}) {sql}")[0]["Plan"])

    def lookup_nodes(self, sql: str, analyze: bool = True) -> list[Node]:
        return lookup_nodes(self.plan(sql, analyze))

    def add_server(self, name: str, port: int, dbname: str, **options: str) -> None:
        """Declare a postgres_fdw server on a loopback port, open to every role."""
        options.update(host=HOST, port=str(port), dbname=dbname)
        listed = ", ".join(f"{option} %s" for option in options)
        self.run(
            f"""CREATE EXTENSION IF NOT EXISTS postgres_fdw;
            CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({listed});
            CREATE USER MAPPING FOR PUBLIC SERVER {name}
                OPTIONS (user 'postgres', password_required 'false')""",
            *options.values(),
        )
