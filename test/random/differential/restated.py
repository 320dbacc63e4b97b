"""Random NOT IN, set operations, shared CTEs, pages, and keys with COALESCE or ||."""

from .case import Case
from .remote import COLUMNS, LISTED
from .schema import HUGE

SIDE_FILTERS = ["", "", " WHERE v > 1", " WHERE c IS NOT NULL", " WHERE id < 0"]
OPERATIONS = ["EXCEPT", "INTERSECT", "EXCEPT ALL", "INTERSECT ALL"]
KEY_EXPRESSIONS = [  # of a row {0}
    "coalesce({0}.c, 1)",
    "coalesce({0}.c, {0}.v)",
    "coalesce({0}.c, {0}.v, 2)",
    "'k' || {0}.id",
    "coalesce('<' || {0}.c || '>', '<1>')",
    "{0}.c || '-' || {0}.v",
    "{0}.v || '1' || {0}.id",
    "coalesce({0}.c, 0) || '/' || {0}.v",
    "{0}.a || '.'",
    "{0}.a || ' ' || {0}.v",
    "{0}.v || 'k' || {0}.b",
    "coalesce({0}.a::text, '')",
]
SHARED_BODIES = [
    "SELECT {columns} FROM {side}",
    "SELECT {columns} FROM {side} WHERE v <> 0",
    "SELECT {columns} FROM {side} WHERE c > 1 UNION ALL SELECT {columns} FROM {side}",
    "SELECT id, a, b, c, 12 / v AS v, pad FROM {side} WHERE v <> 0",
]


class RestatedForms:
    """A part of Generator, whose expressions and joins it uses."""

    def _restated_forms(self):
        return [self._not_in_list, self._difference, self._shared, self._page] * 2

    def _remote(self):
        """Mostly a foreign table."""
        names = [name for name in self.readable if name in self.schema.servers]
        self.budget -= 1
        return self.dice.pick(names * 4 + self.readable)

    def _main(self):
        if self.schema.size is HUGE:
            return self._relation(["t0", "t5"])
        return self._from([])

    def _expression_keys(self, left, right):
        form = self.dice.pick(KEY_EXPRESSIONS)
        return [f"({form.format(self.dice.pick(scope))})" for scope in (left, right)]

    def _not_in(self, scope):
        alias = self._alias()
        pairs = [self._key_pair(scope, [alias]) for _ in range(1 + self.dice.one_in(4))]
        values, columns = (", ".join(keys) for keys in zip(*pairs))
        test = self.dice.pick(["NOT IN", "NOT IN", "<> ALL"])
        distinct = "DISTINCT " * self.dice.one_in(6)
        side = f"{self._remote()} {alias}{self.dice.pick(SIDE_FILTERS)}"
        text = f"({values}) {test} (SELECT {distinct}{columns} FROM {side})"
        form = self.dice.pick(["{}"] * 4 + ["({} OR {}.v = 2)", "NOT ({} OR {}.v = 2)"])
        return form.format(text, scope[0])

    def _set_operation(self, columns):
        source, scope = self._main()
        outputs = ", ".join(f"{self.dice.pick(scope)}.{column}" for column in columns)
        text = f"SELECT {outputs} FROM {source}{self._where(scope)}"
        for _ in range(1 + self.dice.one_in(4)):
            side = f"SELECT {', '.join(columns)} FROM {self._remote()}"
            arms = [f"({text})", side + self.dice.pick(SIDE_FILTERS)]
            if self.dice.one_in(5):
                arms.reverse()
            text = f" {self.dice.pick(OPERATIONS)} ".join(arms)
        return text

    def _shared_rows(self):
        """Rows with the usual columns, from joins to a CTE that has several uses."""
        name = f"w{self._alias()}"
        body = self.dice.pick(SHARED_BODIES).format(columns=LISTED, side=self._remote())
        source, scope = self._main()
        for _ in range(2 + self.dice.one_in(5)):
            alias, join = self._alias(), self.dice.pick(["LEFT JOIN", "JOIN"])
            match = f"{alias}.id = {self.dice.pick(scope)}.{self.dice.pick('cv')}"
            if self.schema.size is not HUGE and self.dice.one_in(2):
                match = self._match(scope, [alias])
            source, scope = f"{source} {join} {name} {alias} ON {match}", scope + [alias]
        outputs = ", ".join(f"{self.dice.pick(scope)}.{column}" for column in COLUMNS)
        rows = f"SELECT {outputs} FROM {source}{self._where(scope)}"
        if self.dice.one_in(4):
            return f"WITH inner_rows AS ({body}), {name} AS (TABLE inner_rows) {rows}"
        return f"WITH {name} AS ({body}) {rows}"

    def _paged_rows(self):
        """The same from a page.  Each id is unique, so the order has no ties."""
        source, scope = self._relation(self.readable)
        main = scope[0]
        for _ in range(1 + self.dice.below(3)):
            alias = self._alias()
            join = self.dice.pick(["LEFT JOIN", "LEFT JOIN", "JOIN"])
            match = f"{alias}.id = {self.dice.pick(scope)}.{self.dice.pick(['c', 'id'])}"
            match += self.dice.pick(["", "", f" AND {alias}.v > 2"])
            source += f" {join} {self._remote()} {alias} ON {match}"
            scope = scope + [alias]
        order = [f"{main}.{column}" for column in self.dice.pick(["", "c", "v", "vc"])]
        order.append(f"{main}.id{self.dice.pick(['', ' DESC'])}")
        outputs = ", ".join(f"{main}.{column}" for column in ("id", "a", "b", "c"))
        limit = self.dice.pick(["3", "1", self.parameter, "10 OFFSET 4", "25"])
        order += [f"{scope[-1]}.v"] * self.dice.one_in(4)
        return (
            f"SELECT {outputs}, {scope[-1]}.v, {main}.pad FROM {source}"
            f"{self._where(scope)} ORDER BY {', '.join(order)} LIMIT {limit}"
        )

    def _restated_item(self):
        """A subquery with the usual columns."""
        kind = self.dice.below(3)
        if kind < 2:
            return [self._shared_rows, self._paged_rows][kind]()
        return self._with_usual_columns(self._set_operation(["id", "c", "v"]))

    def _not_in_list(self):
        source, scope = self._main()
        outputs = ", ".join(self._outputs(scope))
        return Case([f"SELECT {outputs} FROM {source} WHERE {self._not_in(scope)}"])

    def _difference(self):
        """Which of two equal keys is returned is up to the plan."""
        columns = self.dice.pick(["id", "c", "c v", "a", "a c", "b"]).split()
        shown = "count(*)" if {"a", "b"} & set(columns) else "*"
        return Case([f"SELECT {shown} FROM ({self._set_operation(columns)}) s"])

    def _shared(self):
        return Case([self._shared_rows()])

    def _page(self):
        return Case([self._paged_rows()], sort_columns=1)
