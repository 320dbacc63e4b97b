"""Random statements whose requests can be narrowed by more than their keys.

A statement is *timed* if it reads `events` and `marks` in the place of the usual tables.
"""

import re

from . import events
from .case import Case
from .remote import COLUMNS
from .schema import SMALL, literal

OPERATORS = [">", "<", ">=", "<="]
ZONES = ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago", "Europe/London"]
STABLE_INTEGERS = [
    "same({})",
    "(current_date - current_date + {})",
    "(current_setting('app.tenant') || {})::int",
    "(same({}) + 0 * extract(year FROM now())::int)",
    "same({}::bigint)",
    "same({} + 0.5)",
    "same({}::smallint)",
    "same({} + 4294967296)",
    "nullif(same({}), 3)",
    "(length(current_user) - 10 + {})",
]
CLOCKS = {  # built-in functions alone, which a cursor may compute early too
    "date": ["({} + (current_date - current_date))", "current_date"],
    "timestamp": ["({} + (now() - now()))", "localtimestamp"],
    "timestamptz": ["({} + (now() - now()))", "date_trunc('day', {})", "now()"],
}
STABLE_TESTS = [
    "{column} {operator} {0}",
    "{column} = {0}",
    "{0} {operator} {column}",
    "{column} BETWEEN {0} AND {1}",
    "{column} IN ({0}, {1}, {2})",
]
UNSENT_TESTS = [
    "{column} NOT BETWEEN {0} AND {1}",
    "{column} <> {0}",
    "{column} NOT IN ({0}, {1})",
    "{column} IS NOT DISTINCT FROM {0}",
]
ARRAY_TESTS = [
    "{column} = ANY (ARRAY[{0}, {1}, NULL])",
    "{column} = ANY (same(ARRAY[[{0}], [{1}]]))",
    "{column} = ANY ((ARRAY[{0}, {1}])[2:same(1)])",
    "{column} = ALL (ARRAY[{0}, {1}])",
    "{column} {operator} ANY (ARRAY[{0}, {1}])",
]
# No row comes to the value that fails, which the planner does not compute either.
FAILING = [
    "({x}.id >= same(-9) OR {x}.c = same(-200000)::whole)",
    "{x}.id < -9 AND {x}.c > same(-200000)::whole",
    "({x}.id < same(-9) AND {x}.v = same(-200000)::whole OR {x}.c = same(3))",
]
FEW_ROWS = ["{}.id < 3", "{}.id = 1", "{}.id IN (0, 2, 5)", "{}.id < same(2)"] * 3
FEW_ROWS += ["{}.id < 0"]
SOME_ROWS = ["{}.v = 2", "{}.v > 4", "{}.id < 9", "same({}.v) < 3", "{}.id % 7 = 1"]
JOINS = ["JOIN"] * 8 + ["LEFT JOIN"] * 3 + ["RIGHT JOIN"] * 2 + ["FULL JOIN"]


class NarrowedForms:
    """A part of Generator, whose expressions and joins it uses."""

    is_timed = False

    def _narrowed_forms(self):
        forms = [self._stable_scan, self._narrowed_star, self._exists_with_more] * 2
        return forms + [self._bounded] * 4 + [self._unsteady]

    # Stable values

    def _stable_integer(self):
        most = self.dice.pick([8, self.schema.distinct_keys])
        number = self.dice.pick([self.dice.below(most), self.parameter])
        return self.dice.pick(STABLE_INTEGERS).format(number)

    def _key_constant(self, family):
        key = self.dice.pick(family.spellings).format(
            self.dice.below(self.schema.distinct_keys)
        )
        if self.dice.one_in(4):
            key = self.dice.pick([None, *family.odd])
        return f"{literal(key)}::{self.dice.pick(family.types)}"

    def _stable_event(self, type):
        value = self.schema.events.value(type, self.dice.pick)
        clocks = CLOCKS.get(type, [])
        return self.dice.pick(["same({})", *clocks[:1] * 2, *clocks]).format(value)

    def _stable_test(self, alias):
        tests = STABLE_TESTS * 5 + UNSENT_TESTS + ARRAY_TESTS
        if self.is_timed and not self.dice.one_in(5):
            column, other = self._event_columns()
            values = [self._stable_event(events.TYPES[other]) for _ in range(3)]
        elif self.is_timed or self.dice.one_in(2):
            column = self.dice.pick(["id", "c", "v"])
            values = [self._stable_integer() for _ in range(3)]
        else:
            column = self.dice.pick("ab")
            family = self.schema.families[column]
            values = [f"same({self._key_constant(family)})" for _ in range(3)]
            tests = STABLE_TESTS if family.types == ["int[]"] else tests
        return self.dice.pick(tests).format(
            *values,
            column=self._tested(alias, column),
            operator=self.dice.pick(OPERATORS),
        )

    def _stable_filter(self, alias):
        test = self._stable_test(alias)
        if not self.dice.one_in(3):
            return test
        plain = [
            "{}.v IS NULL",
            "{}.c = 3",
            "{}.c IS NOT NULL",
            "same(1) = 0",
            "same(true)",
        ]
        if self.dice.one_in(3):
            other = self.dice.pick(plain).format(alias)
        else:
            other = self._stable_filter(alias)
        forms = ["({} OR {})", "({} AND {})", "({1} OR {0})", "NOT ({} AND {})"]
        return self.dice.pick(forms).format(test, other)

    # Keys and bounds

    def _event_columns(self):
        names = self.dice.pick(events.COMPARABLE)
        first = self.dice.pick(names)
        return first, self.dice.pick(
            [first, *names] if "d" in names else [first] * 6 + names
        )

    def _tested(self, alias, column):
        """A column, or at times an expression of it, which may be true of no row."""
        forms = ["{}"] * 24 + ["same({})"]
        if column in ("id", "c", "v"):
            forms += ["coalesce({}, 2)", "({} + 1)", "{}::bigint"]
        elif column in ("ts", "tz"):
            forms += ["{}::date"] * 6 + ["coalesce({}, 'infinity')"]
        return self.dice.pick(forms).format(f"{alias}.{column}")

    def _columns(self):
        if self.is_timed and not self.dice.one_in(4):
            return self._event_columns()
        pairs = ["id id", "id c", "c c", "c id", "v v", "c v", "v id"]
        return self.dice.pick(pairs + ["a a", "b b"] * (not self.is_timed)).split()

    def _equal_columns(self):
        """A Merge Join fails on timestamp = timestamptz where the clocks are changed."""
        columns = self._columns()
        return ["tz", "tz"] if set(columns) == {"ts", "tz"} else columns

    def _compared(self, fact, dimension, operators):
        ours, theirs = self._equal_columns() if "=" in operators else self._columns()
        sides = [self._tested(fact, ours), self._tested(dimension, theirs)]
        operator = self.dice.pick(operators)
        return f" {operator} ".join(self.dice.pick([sides, sides[::-1]]))

    def _window(self, fact, dimension):
        ours, theirs = self._columns()
        start = end = self._tested(dimension, theirs)
        if theirs in ("id", "c", "v"):
            end += f" + {self.dice.pick([2, 0, 40, -1, f'{dimension}.v'])}"
        elif theirs in ("ts", "tz"):
            end += f" + interval '{self.dice.pick(['1 hour', '1 day', '30 min'])}'"
        elif theirs in ("d", "n", "f"):
            end += " + 1"
        forms = ["{} BETWEEN {} AND {}", "{0} >= {1} AND {0} < {2}"]
        forms += ["{1} < {0} AND {2} >= {0}", "{0} >= {1} AND ({0} < {2} OR {2} IS NULL)"]
        return self.dice.pick(forms).format(self._tested(fact, ours), start, end)

    def _bound(self, fact, dimension):
        if self.dice.one_in(2):
            return self._window(fact, dimension)
        bound = self._compared(fact, dimension, OPERATORS)
        forms = ["{}"] * 10 + ["({}) IS NOT FALSE", f"({{}} OR {dimension}.v IS NULL)"]
        return self.dice.pick(forms).format(bound)

    def _key_and_more(self, fact, dimension):
        parts = [self._compared(fact, dimension, ["="])]
        if not self.dice.one_in(3):
            parts = [f"{fact}.c = {dimension}.{self.dice.pick(['id', 'c'])}"]
        while len(parts) < 2 or self.dice.one_in(5):
            if self.dice.one_in(4):
                parts.append(self._compared(fact, dimension, ["<>", "="]))
            else:
                parts.append(self._bound(fact, dimension))
        return " AND ".join(parts)

    def _link(self, fact, dimension):
        form = self.dice.pick(["bound", "bound", "both", "both", "key"])
        if form == "key":
            return self._compared(fact, dimension, ["="])
        return (self._bound if form == "bound" else self._key_and_more)(fact, dimension)

    # Relations

    def _choose_tables(self):
        self.is_timed = self.dice.one_in(2)

    def _foreign_name(self):
        if self.is_timed:
            return "events"
        foreign = [name for name in self.readable if name in self.schema.servers]
        sharded = [name for name in self.readable if name in self.schema.descriptions]
        return self.dice.pick(foreign * 12 + sharded * 6 + self.readable)

    def _fact(self):
        """Returns a foreign table, or a query of some, and its alias."""
        alias = self._alias()
        columns = "*" if self.is_timed else ", ".join(COLUMNS)
        forms = ["{0}"] * 12 + [
            "(SELECT {all} FROM {0} {x} WHERE {filter})",
            "(SELECT {all} FROM {0} UNION ALL SELECT {all} FROM {1})",
            "(SELECT {all} FROM {0} {x} WHERE {filter} UNION ALL SELECT {all} FROM {1})",
            "(SELECT {all} FROM {0} {x} WHERE {filter} OFFSET 0)",
        ]
        form = self.dice.pick(forms)
        text = form.format(
            self._foreign_name(),
            self._foreign_name(),
            all=columns,
            x=alias,
            filter="{filter}" in form and self._stable_filter(alias),
        )
        if not self.is_timed and self.schema.size is SMALL and self._grows(12):
            text = f"({self._derived([])})"
        return f"{text} {alias}", alias

    def _constants(self):
        """A value for each column but id, c and v."""
        if self.is_timed:
            value = self.schema.events.value
            return {n: value(type, self.dice.pick) for n, type in events.TYPES.items()}
        keys = {name: self._key_constant(self.schema.families[name]) for name in "ab"}
        return keys | {"pad": "''::text"}

    def _listed_rows(self):
        """A query without a table."""
        first, second = self._constants(), self._constants()
        number = self.dice.pick([self.parameter, "NULL", "same(2)", "5"])
        others = ", ".join(f"{value} AS {name}" for name, value in first.items())
        rows = f"(1, {number}, 2, {', '.join(first.values())})"
        rows += f", ({number}, 1, 4, {', '.join(second.values())})"
        series = f"SELECT n AS id, n * 3 AS c, n % 3 AS v, {others} FROM"
        return self.dice.pick(
            [
                f"SELECT * FROM (VALUES {rows}) l (id, c, v, {', '.join(first)})",
                f"{series} unnest(ARRAY[0, 7, 7, {number}]) n",
                f"{series} generate_series(1, {number}) n WHERE n <> 2",
            ]
        )

    def _watermark(self, rows):
        """One row, or one for each of a few groups."""
        values = self._constants()
        for name in ["id", "c", "v", *(events.TIMES if self.is_timed else [])]:
            values[name] = f"{self.dice.pick(['max', 'min'])}({name})"
        outputs = ", ".join(f"{value} AS {name}" for name, value in values.items())
        return (
            f"SELECT {outputs} FROM {rows}{self.dice.pick(['', '', ' GROUP BY c % 2'])}"
        )

    def _local_name(self):
        return "marks" if self.is_timed else self.dice.pick(self.schema.local_tables)

    def _dimension(self, filters):
        """Likewise a few local rows."""
        alias, name = self._alias(), self._local_name()
        if self.dice.one_in(8):
            return f"({self._listed_rows()}) {alias}", alias
        rows = f"{name} {alias} WHERE {self.dice.pick(filters).format(alias)}"
        if self.dice.one_in(6):
            rows += f" AND {self._stable_filter(alias)}"
        if self.dice.one_in(7):
            return f"({self._watermark(rows)}) {alias}", alias
        forms = [f"(SELECT * FROM {rows})"] * 6 + [
            f"(SELECT * FROM {rows} OFFSET 0)",
            f"(SELECT * FROM {rows} ORDER BY id DESC LIMIT 2)",
            f"(SELECT * FROM {rows} UNION ALL SELECT * FROM {name} WHERE id = 1)",
        ]
        if self.schema.size is SMALL or name == "t0":
            forms += [name] * 4
        return f"{self.dice.pick(forms)} {alias}", alias

    def _join_tree(self, items, facts):
        """Joins of any type and nesting.  Returns them and their aliases."""
        if len(items) == 1:
            return items[0][0], [items[0][1]]
        cut = len(items) - 1 - self.dice.below(len(items) - 1)
        left, scope = self._join_tree(items[:cut], facts)
        right, added = self._join_tree(items[cut:], facts)
        kind = self.dice.pick(JOINS)
        parts = []
        while not parts or self.dice.one_in(5):
            sides = (
                side + [x for x in side if x in facts] * 2 for side in (scope, added)
            )
            pair = [self.dice.pick(side) for side in sides]
            parts.append(self._link(*sorted(pair, key=lambda alias: alias not in facts)))
        if kind == "FULL JOIN" or (facts & {*scope} and facts & {*added}):
            one, other = (
                min(side, key=lambda x: x not in facts) for side in (scope, added)
            )
            parts.append(f"{one}.id = {other}.{self.dice.pick(['id', 'c'])}")
        if self.dice.one_in(6):
            parts.append(self._stable_filter(self.dice.pick(scope + added)))
        right = f"({right})" if len(added) > 1 else right
        return f"{left} {kind} {right} ON {' AND '.join(parts)}", scope + added

    def _local_test(self, fact):
        """A condition that a subquery of a local table puts on a fact."""
        if self.dice.one_in(2):
            source, alias = self._dimension(SOME_ROWS)
            ours, theirs = self._equal_columns()
            operator = self.dice.pick(["IN"] * 5 + ["NOT IN", "> ANY"])
            keys = f"SELECT {self._tested(alias, theirs)} FROM {source}"
            keys += self.dice.pick(["", "", " GROUP BY 1"])
            return f"{self._tested(fact, ours)} {operator} ({keys})"
        source, alias = self._dimension(FEW_ROWS)
        test = self.dice.pick(["EXISTS", "EXISTS", "NOT EXISTS"])
        return f"{test} (SELECT FROM {source} WHERE {self._link(fact, alias)})"

    def _remote_test(self, scope):
        """An EXISTS of a fact, which compares more than a key."""
        source, fact = self._fact()
        parts = [self._key_and_more(fact, self.dice.pick(scope))]
        if self.dice.one_in(5):
            parts.append(self._bound(fact, self.dice.pick(scope)))
        if self.dice.one_in(4):
            parts.append(self.dice.pick(SOME_ROWS).format(fact))
        if self.dice.one_in(4):
            parts.append(self._stable_filter(fact))
        if self.dice.one_in(8):
            parts.append(self._local_test(fact))
        test = self.dice.pick(["EXISTS", "NOT EXISTS"])
        return f"{test} (SELECT FROM {source} WHERE {' AND '.join(parts)})"

    def _further_tests(self, fact, others):
        tests = []
        while self.dice.one_in(3):
            form = self.dice.pick(["stable", "local", "link", "null", "remote", "any"])
            if form == "local":
                tests.append(self._local_test(fact))
            elif form == "link" and others:
                tests.append(self._link(fact, self.dice.pick(others)))
            elif form == "null":
                tests.append(f"{self.dice.pick([fact, *others])}.v IS NULL")
            elif form == "remote" and others:
                tests.append(self._remote_test(others))
            elif form == "any" and not self.is_timed:
                tests.append(self._filter([fact, *others]))
            else:
                tests.append(self._stable_filter(fact))
        return tests

    def _bounded_rows(self):
        """Facts and small local tables, joined by bounds.  Returns a FROM and WHERE."""
        items = [self._fact() for _ in range(1 + self.dice.one_in(5))]
        fact, facts = items[0][1], {alias for _, alias in items}
        for _ in range(self.dice.pick([1, 1, 1, 2, 2, 3])):
            items.insert(self.dice.below(len(items) + 1), self._dimension(FEW_ROWS))
        source, scope = self._join_tree(items, facts)
        tests = self._further_tests(fact, [x for x in scope if x not in facts])
        return f"{source} WHERE {' AND '.join(tests) or 'true'}", scope

    def _snowflake(self, depth):
        """Likewise a local table whose filter is on another, some joins away."""
        alias = self._alias()
        branch, far = self._snowflake(depth - 1) if depth else self._dimension(SOME_ROWS)
        key = f"{alias}.{self.dice.pick('vc')} = {far}.id"
        kind = self.dice.pick(JOINS)
        return f"({self._local_name()} {alias} {kind} {branch} ON {key})", alias

    def _star_rows(self):
        source, fact = self._fact()
        scope, tests = [fact], []
        for column in self.dice.pick(["v c", "c v id", "id v", "c", "c c v"]).split():
            if self.dice.one_in(4):
                tests.append(self._local_test(fact))
                continue
            if self.dice.one_in(4):
                dimension, alias = self._snowflake(self.dice.pick([0, 0, 1, 2]))
            else:
                dimension, alias = self._dimension(SOME_ROWS)
            key = f"{fact}.{column} = {alias}.id"
            if self.dice.one_in(3):
                key = self._compared(fact, alias, ["="])
            source += f" {self.dice.pick(['JOIN'] * 8 + JOINS)} {dimension} ON {key}"
            scope.append(alias)
        tests += self._further_tests(fact, scope[1:])
        if self.dice.one_in(5):
            second, alias = self._fact()
            key = self.dice.pick(["id", "c"])
            source += f" {self.dice.pick(JOINS)} {second} ON {alias}.{key} = {fact}.{key}"
            source += f" AND {alias}.v = {fact}.v"
            scope.append(alias)
        return f"{source} WHERE {' AND '.join(tests) or 'true'}", scope

    def _exists_rows(self):
        source, alias = self._dimension(SOME_ROWS + ["{}.id < 200"] * 3)
        scope = [alias]
        if self.dice.one_in(4):
            other, alias = self._dimension(SOME_ROWS)
            source += f" {self.dice.pick(JOINS)} {other} ON {alias}.id = {scope[0]}.v"
            scope.append(alias)
        tests = [self._remote_test(scope) for _ in range(1 + self.dice.one_in(5))]
        return (
            f"{source} WHERE {self.dice.pick([' AND '] * 3 + [' OR ']).join(tests)}",
            scope,
        )

    def _narrowed_item(self):
        """Any of those, as a subquery with the usual columns."""
        self.budget -= 2
        rows = self.dice.pick([self._star_rows, self._bounded_rows, self._exists_rows])
        source, scope = rows()
        columns = (f"{self.dice.pick(scope)}.{name}" for name in COLUMNS)
        return f"SELECT {', '.join(columns)} FROM {source}"

    # Statements

    def _zone(self):
        zone = self.dice.pick([self.schema.events.zone] * 8 + ZONES)
        return f"SET LOCAL timezone = '{zone}'"

    def _change(self):
        changes = ["SET LOCAL app.tenant = '1'", self._zone()]
        return self.dice.pick([self._zone(), *changes])

    def _in_zone(self, case, query):
        zone = self._zone()
        for statements in filter(None, [case.statements, case.reference]):
            statements[0] = f"{zone}; {statements[0]}"
        case.query = query
        return case

    def _asked(self, rows):
        """Some way to ask for what rows() returns."""
        self._choose_tables()
        way = self.dice.pick(
            ["plain"] * 5 + ["page", "page", "prepared", "cursor", "loop"]
        )
        self.parameter = "$1" if way == "prepared" else self.parameter
        source, scope = rows()
        outputs = ", ".join(f"{alias}.id, {alias}.v" for alias in scope)
        text = f"SELECT {outputs} FROM {source}"
        if way == "page":
            order = self.dice.pick(["", " ORDER BY 1", " ORDER BY 2 DESC, 1"])
            limit, text = self.dice.pick([1, 5, 30]), text + order
            width = len(re.findall(r"\d", order))
            return self._in_zone(
                Case([f"{text} LIMIT {limit}"], [text], width, limit), text
            )
        if self.schema.size is not SMALL and not self.dice.one_in(4):
            text = f"SELECT count(*), sum(hashtext(ROW({outputs})::text)) FROM {source}"
        if way == "prepared":
            plans = self.dice.pick(["force_generic_plan", "auto"])
            prepare = f"SET LOCAL plan_cache_mode = {plans}; PREPARE p (int) AS {text}"
            statements = [prepare, "EXECUTE p (1)", f"{self._change()}; EXECUTE p (4)"]
        elif way == "cursor":
            declare = f"DECLARE k {self.dice.pick(['', 'SCROLL '])}CURSOR FOR {text}"
            change = self.dice.pick(["DELETE FROM marks; DELETE FROM t0", self._change()])
            statements = [declare, change, "FETCH 2 k", "FETCH ALL k"]
        elif way == "loop":
            statements = [f"SELECT rows_of($query${text}$query$, {self.dice.below(2)})"]
        else:
            statements = [text]
        return self._in_zone(Case(statements), text)

    def _scanned_rows(self):
        source, alias = self._fact()
        tests = [self._stable_filter(alias), *self._further_tests(alias, [])]
        if source.startswith("events") and self.dice.one_in(4):
            tests.append(self.dice.pick(FAILING).format(x=alias))
        return f"{source} WHERE {' AND '.join(tests)}", [alias]

    def _stable_scan(self):
        return self._asked(self._scanned_rows)

    def _narrowed_star(self):
        return self._asked(self._star_rows)

    def _bounded(self):
        return self._asked(self._bounded_rows)

    def _exists_with_more(self):
        return self._asked(self._exists_rows)

    def _narrowed_write(self):
        """Writes or locks the rows of a foreign table that pass such conditions."""
        self._choose_tables()
        foreign = [
            name for name in self.schema.updatable if name in self.schema.descriptions
        ]
        target = "events" if self.is_timed else self._written(foreign or ["t0"])
        tests = [self.dice.pick([self._stable_filter] * 2 + [self._local_test])("w")]
        if self.dice.one_in(3):
            tests.append(self._stable_filter("w"))
        if self.is_timed and self.dice.one_in(8):
            tests.append(self.dice.pick(FAILING).format(x="w"))
        where = f"WHERE {' AND '.join(tests)}"
        locking = f"SELECT w.id FROM {target} w {where}"
        forms = [
            f"UPDATE {target} w SET v = w.id + 10 {where} RETURNING w.id, w.v",
            f"DELETE FROM {target} w {where} RETURNING w.id",
            f"UPDATE {target} w SET v = 9 {where}",
            f"{locking} FOR UPDATE",
            f"{locking} ORDER BY w.id DESC LIMIT 3 FOR SHARE",
        ]
        text = self.dice.pick(forms)
        return self._in_zone(self._write(text, target), text)

    def _unsteady(self):
        """A filter reads a setting that changes between two rows of a scan."""
        self.is_timed = True
        value = self.dice.pick(["current_setting('app.tenant')::int", "tenant()"])
        test = self.dice.pick(
            ["e.v % 2 = {}", "e.v = {}", "e.c <= {} * 9", "e.v > {} * 5"]
        )
        rows = f"FROM events e WHERE {test.format(value)}"
        change = "set_config('app.tenant', ({} % 2)::text, true)"
        cursor = [f"DECLARE k CURSOR FOR SELECT e.id {rows}", "FETCH 1 k"]
        forms = [
            [*cursor, "SET LOCAL app.tenant = '1'", "FETCH ALL k"],
            [f"SELECT e.id, {change.format('e.id')} {rows}"],
            [f"SELECT rows_of_each_tenant($query$SELECT e.id {rows}$query$)"],
        ]
        return Case(self.dice.pick(forms), query=f"SELECT e.id {rows}")
