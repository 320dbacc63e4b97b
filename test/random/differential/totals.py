"""Random aggregates over a remote fact and local dimensions, and over lookup joins.

With TOTALS=only, the generator makes nothing else.
"""

import os
import re

from .case import Case
from .remote import LISTED
from .schema import HUGE, LOCAL_ROWS, SMALL

ONLY_TOTALS = os.getenv("TOTALS") == "only"

# Of a fact {f} and a dimension {d}.  No sum of floats, and no choice among equal values.
AGGREGATES = [
    "count(*)",
    "sum({f}.v)",
    "count({f}.c)",
    "avg({f}.v)",
    "min({f}.id)",
    "max({f}.v + {d}.v)",
    "sum({f}.v * {d}.v)",
    "sum({d}.v)",
    "avg({d}.id)",
    "count({d}.a)",
    "count({f}.b)",
    "sum({f}.id::bigint * 3000000000)",
    "sum({f}.id / 7.0)",
    "avg(round({f}.id * 1.25, {f}.v))",
    "sum({f}.v::numeric / nullif({d}.v, 0))",
    "sum(CASE WHEN {d}.v > 3 THEN {f}.id ELSE -1 END)",
    "sum(CASE {f}.v WHEN 1 THEN {d}.id WHEN {p} THEN 2 END)",
    "sum(CASE WHEN {d}.v > 0 THEN {f}.id / {d}.v END)",
    "sum(coalesce({f}.v, 100))",
    "sum(greatest({f}.v, {d}.v, {p}))",
    "sum(same({f}.v))",
    "sum({f}.v * same({d}.v) + same({p}))",
    "sum(length({f}.pad))",
    "sum(24 / {f}.v)",
    "sum({f}.v::float8)",
    "bool_and({f}.v > 0)",
    "bool_or({f}.v = {d}.v)",
    "every({f}.id IS DISTINCT FROM {d}.id)",
    "max(left({d}.pad, 2))",
    "min({f}.v::text)",
    "count(DISTINCT {f}.v)",
    "count(DISTINCT {f}.id)",
    "count(DISTINCT {f}.a)",
    "count(DISTINCT {d}.v)",
    "count(DISTINCT {f}.v + {d}.v)",
    "sum(DISTINCT {f}.v)",
    "avg(DISTINCT {d}.v)",
    "max(DISTINCT {f}.c)",
]
LEFT_ALONE = ["array_agg({f}.v ORDER BY {f}.v)", "sum(volatile_same({f}.v))"]
TESTS = [
    "{f}.v > 2",
    "{d}.v IN (1, 2, {p})",
    "{f}.v <> 0 AND {d}.id % 2 = 0",
    "{f}.id IS NULL",
    "({f}.v > {d}.v) IS NOT TRUE",
    "{d}.pad LIKE '1%'",
    "{f}.v = ANY ('{{}}') IS NULL",
    "same({f}.v) < 5",
    "{f}.a = {d}.a",
]
KEYS = [
    "{d}.v",
    "{f}.v",
    "{d}.id % 3",
    "{d}.id",
    "{f}.c",
    "{f}.id % 4",
    "coalesce({d}.v, 1)",
    "coalesce({f}.v, 1)",
    "({f}.v > 3)",
    "left({d}.pad, 1)",
    "left({f}.pad, 1)",
    "{f}.v + {d}.v",
    "same({f}.v)",
    "CASE WHEN {d}.v IS NULL THEN 'none' ELSE 'some' END",
    '({d}.b::text COLLATE "C")',
    '({f}.a::text COLLATE "C")',
]
MATCHES = [
    *["{f}.c = {d}.id", "{f}.v = {d}.id", "{f}.c = {d}.c", "{f}.v = {d}.v"] * 2,
    "{f}.a = {d}.a",
    "{f}.b = {d}.b",
    "{f}.id % 5 = {d}.v",
    "{f}.v = {d}.id % 8 AND {f}.c = {d}.c",
    "coalesce({f}.v, 1) = {d}.id",
    "same({f}.v) = {d}.id",
    "{f}.v IS NOT DISTINCT FROM {d}.id",
    "{f}.v BETWEEN {d}.id AND {d}.id + 1",
]
FACT_FILTERS = [
    "{f}.v > 1",
    "{f}.v <> {p}",
    "{f}.id < 20",
    "{f}.c = 3",
    "{f}.v < same({p})",
    "coalesce({f}.v, 0) <> (SELECT {p})",
    "{f}.pad >= '3'",
    "({f}.id IS NULL OR {f}.v <= {d}.v)",
    "{d}.v IS DISTINCT FROM 2",
    "{d}.id IS NULL",
]
FACTS = [  # of the tables {0} and {1}
    *["{0}"] * 8,
    f"(SELECT {LISTED} FROM {{0}} UNION ALL SELECT {LISTED} FROM {{1}})",
    "(SELECT id, a, b, c::bigint, v, pad FROM {0} WHERE v > 2"
    " UNION ALL SELECT id, a, b, c, id % 8, 'x' FROM {1} WHERE id % 3 > 0)",
    "(SELECT id, a, b, c, coalesce(v, 7) AS v, pad FROM {0})",
]
# What a join adds up by column, and groups by without computing anything.
BY_COLUMN = [
    *AGGREGATES[:12],
    "sum(24 / {f}.v)",
    "sum(length({d}.pad))",
    "sum(octet_length({d}.pad) * {f}.v)",
    "sum(length({f}.pad))",
    "sum(hashtext(lower({d}.pad)))",
    "max(ascii({d}.pad) + {f}.v)",
    "count(nullif(length({d}.pad), 4))",
    "sum(coalesce(length({d}.pad), -1))",
    "sum(100 / (length({d}.pad) % 7))",
    "bool_or({d}.pad LIKE '1%')",
    "sum(({d}.a IS NULL)::int)",
    "md5(max({d}.pad))",
    "stddev({f}.v)",
]
PLAIN_KEYS = ["{d}.v", "{f}.v", "{d}.id", "{f}.c", "{d}.pad", "{d}.a", "{f}.a", "{d}.b"]
GROUPINGS = ["{}"] * 6 + ["ROLLUP ({})", "CUBE ({})", "GROUPING SETS (({}), (), ())"]
AROUND = [
    *["{}"] * 6,
    "WITH w AS MATERIALIZED ({}) SELECT * FROM w UNION ALL TABLE w",
    "SELECT s.*, count(*) OVER () FROM ({}) s",
    "SELECT m.id, s.* FROM t0 m, LATERAL ({} OFFSET 0) s WHERE m.id < 3",
    "SELECT s.* FROM ({}) s LEFT JOIN t1 ON t1.id = hashtext(s::text) % 3",
]


class TotalForms:
    """A part of Generator, whose expressions and joins it uses."""

    def _total_forms(self):
        return [self._total] * 5 + [self._distinct_rows] + [self._added_up] * 3

    def _total_fill(self, forms, facts, dimensions):
        return self.dice.pick(forms).format(
            f=self.dice.pick(facts),
            d=self.dice.pick(dimensions or facts),
            p=self.parameter,
        )

    def _total_dimension(self):
        """A local relation, and mostly a table."""
        names = self.schema.local_tables
        if self.schema.size is HUGE:
            names = [*LOCAL_ROWS, *names]
        name, other = self.dice.pick(names), self.dice.pick(names)
        forms = [name] * 6 + [
            f"(SELECT * FROM {name} WHERE v > 2)",
            f"(SELECT id, a, b, c, coalesce(v, 0) AS v, pad FROM {name})",
            f"(SELECT x.id, x.a, x.b, x.c, y.v, y.pad FROM {name} x"
            f" {self.dice.pick(['JOIN', 'LEFT JOIN'])} {other} y ON y.id = x.v)",
            self.dice.pick(self.readable),
        ]
        return self.dice.pick(forms), self._alias()

    def _total_fact(self):
        """Its FROM item, and its aliases."""
        behind = self.schema.descriptions
        names = [name for name in behind if name in self.schema.tables]
        names = [name for name in names if "chained" not in behind[name]] * 3 + names
        first = self.dice.pick(names)
        form = self.dice.pick(FACTS).format(first, self.dice.pick([first, *names, "t0"]))
        facts = [self._alias()]
        if not self.dice.one_in(5):
            return f"{form} {facts[0]}", facts
        facts.append(self._alias())
        join = self.dice.pick(["JOIN", "JOIN", "LEFT JOIN"])
        other = self.dice.pick(self.schema.neighbours)
        on = f"{facts[1]}.id = {facts[0]}.{self.dice.pick('cv')}"
        return f"t1 {facts[0]} {join} {other} {facts[1]} ON {on}", facts

    def _star_join(self):
        """A FROM and WHERE, with the aliases of the fact and of the dimensions."""
        source, facts = self._total_fact()
        dimensions, filters = [], []
        for _ in range(self.dice.pick([1, 1, 1, 2, 2, 0, 3])):
            name, alias = self._total_dimension()
            others = facts if not self.dice.one_in(8) else facts + dimensions
            match = self._total_fill(MATCHES, others, [alias])
            if self.dice.one_in(5):
                match += f" AND {self._total_fill(TESTS, facts, [alias])}"
            kind = self.dice.pick(
                ["JOIN"] * 4 + ["LEFT JOIN", "RIGHT JOIN"] * 2 + [""] * 2
            )
            if kind:
                source += f" {kind} {name} {alias} ON {match}"
                dimensions.append(alias)
            else:
                test = self.dice.pick(["EXISTS", "NOT EXISTS"])
                filters.append(f"{test} (SELECT FROM {name} {alias} WHERE {match})")
        while self.dice.one_in(4):
            filters.append(self._total_fill(FACT_FILTERS, facts, dimensions))
        where = f" WHERE {' AND '.join(filters)}" * bool(filters)
        return source + where, facts, dimensions

    def _total_aggregate(self, facts, dimensions):
        forms = LEFT_ALONE if self.dice.one_in(40) else AGGREGATES
        text = self._total_fill(forms, facts, dimensions)
        if self.dice.one_in(5):
            text += f" FILTER (WHERE {self._total_fill(TESTS, facts, dimensions)})"
        return text

    def _total_case(self, text, sort_columns):
        """Small tables are not worth totals, and so have them forced."""
        forced = self.schema.size is not HUGE or self.dice.one_in(4)
        settings = ["lookupjoin.totals = always"] * forced
        if self.parameter == "$1":
            generic = "SET LOCAL plan_cache_mode = force_generic_plan"
            runs = ["EXECUTE p (1)", "EXECUTE p (4)"]
            return Case(
                [f"{generic}; PREPARE p (int) AS {text}", *runs], settings=settings
            )
        if self.dice.one_in(10):
            runs = [f"DECLARE k CURSOR FOR {text}", "FETCH 1 k", "FETCH ALL k"]
            return Case(runs, sort_columns=sort_columns, settings=settings)
        if sort_columns and self.dice.one_in(3):
            return Case([f"{text} LIMIT 2"], [text], sort_columns, 2, settings)
        return Case([text], sort_columns=sort_columns, settings=settings)

    def _total(self):
        self.parameter = "$1" if self.dice.one_in(10) else "3"
        source, *scope = self._star_join()
        count = self.dice.pick([1, 1, 0, 2, 2, 3])
        keys = list(dict.fromkeys(self._total_fill(KEYS, *scope) for _ in range(count)))
        totals = [self._total_aggregate(*scope) for _ in range(1 + self.dice.below(3))]
        if keys and self.dice.one_in(8):
            totals.append(f"grouping({keys[0]})")
        if self.dice.one_in(10):
            totals.append("rank() OVER (ORDER BY count(*))")
        outputs = (f"{value} AS o{n}" for n, value in enumerate(keys + totals))
        text = f"SELECT {', '.join(outputs)} FROM {source}"
        if keys:
            text += f" GROUP BY {self.dice.pick(GROUPINGS).format(', '.join(keys))}"
        if self.dice.one_in(6):
            text += (
                f" HAVING {self._total_fill(AGGREGATES[:9], *scope)} > {self.parameter}"
            )
        if keys and self.dice.one_in(3):
            order = self.dice.pick(["", " DESC", " NULLS FIRST"])
            # Before 18, a key that WHERE fixes is not sorted by, though sets null it.
            unsorted = re.search(r"WHERE.*\.\w+ = \d.*(ROLLUP|CUBE|SETS)", text)
            return self._total_case(f"{text} ORDER BY 1{order}", int(not unsorted))
        if keys and re.fullmatch(r"[\w.]+( % \d)?", keys[0]) and self.dice.one_in(3):
            main = self.dice.pick(self.schema.local_tables)
            text = f"SELECT m.id, s.* FROM {main} m JOIN ({text}) s ON s.o0 = m.v"
        return self._total_case(self.dice.pick(AROUND).format(text), 0)

    def _added_up(self):
        """Equal keys may be spelt differently, so a group shows only its aggregates."""
        self.parameter = "$1" if self.dice.one_in(10) else "3"
        main, lookups = self._alias(), []
        table = self.dice.pick(self.schema.local_tables)
        if self.schema.size is SMALL:  # too few rows are not gathered
            table = f"(SELECT x.* FROM {table} x, generate_series(1, 20) OFFSET 0)"
        source = f"{table} {main}"
        for _ in range(self.dice.pick([1, 1, 2, 3])):
            name, alias = self._total_dimension()
            forms = MATCHES[:2] if not self.dice.one_in(5) else MATCHES
            match = self._total_fill(forms, [main], [alias])
            kind = self.dice.pick(["LEFT JOIN", "LEFT JOIN", "JOIN"])
            source += f" {kind} {name} {alias} ON {match}"
            lookups.append(alias)
        scope = [main], lookups
        totals = [
            self._total_fill(BY_COLUMN, *scope)
            if not self.dice.one_in(6)
            else self._total_aggregate(*scope)
            for _ in range(1 + self.dice.below(3))
        ]
        if self.dice.one_in(3):
            totals.append(f"count(*) FILTER (WHERE {self._total_fill(TESTS, *scope)})")
        outputs = (f"{value} AS o{n}" for n, value in enumerate(totals))
        is_rescanned = self.dice.one_in(6)
        text = f"SELECT {', '.join(outputs)} FROM {source}"
        text += f" WHERE {main}.id % 5 <> m.id" * is_rescanned
        count = self.dice.pick([0, 1, 1, 2])
        keys = [self._total_fill(PLAIN_KEYS, *scope) for _ in range(count)]
        text += f" GROUP BY {', '.join(keys)}" * bool(keys)
        if is_rescanned:
            text = f"SELECT m.id, s.* FROM t0 m, LATERAL ({text}) s WHERE m.id < 4"
        case = self._total_case(text, 0)
        if self.schema.size is SMALL:
            case.settings.append(
                f"lookupjoin.mode = {self.dice.pick(['once', 'cached'])}"
            )
        case.settings += ["enable_sort = off"] * (not self.dice.one_in(4))
        return case

    def _distinct_rows(self):
        source, *scope = self._star_join()
        keys = [self._total_fill(KEYS, *scope) for _ in range(1 + self.dice.below(2))]
        text = f"SELECT DISTINCT {', '.join(keys)} FROM {source}"
        ordered = self.dice.one_in(3)
        return self._total_case(text + " ORDER BY 1" * ordered, int(ordered))
