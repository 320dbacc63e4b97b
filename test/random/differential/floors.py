"""Random statements for which stock already has a good plan, or a join order matters."""

from .case import Case
from .schema import HUGE, LOCAL_ROWS, SMALL

SENT_FILTERS = ["{}.v > 1", "{}.id = 7", "{}.id < 20", "{}.id % 50 = 3", "{}.c = 3"]
SENT_TOTALS = ["count(*)", "sum({}.v)", "max({}.id)", "count(DISTINCT {}.v)"]
DIMENSION_FILTERS = [*SENT_FILTERS, "{}.v = 2", "{}.id >= 0", "same({}.v) < 3"]
# Of a main table m and a large local table l.
LOCAL_QUERIES = [
    "SELECT count(*) FROM {m} m JOIN {l} l ON l.id = m.id",
    "SELECT count(l.v) FROM {m} m LEFT JOIN {l} l ON l.id = m.c AND l.v + 0 > 0",
    "SELECT count(*) FROM {m} m WHERE EXISTS (SELECT FROM {l} l WHERE l.v = m.id % 8)",
    """SELECT count(*) FROM {m} m
        WHERE EXISTS (SELECT FROM {l} l WHERE l.v = m.id % 8 OR l.c = m.id % 50)""",
    """SELECT count(*) FROM wide m
        WHERE EXISTS (SELECT FROM {l} l WHERE l.v = m.v OR l.c = m.id % 50)""",
    """SELECT count(*) FROM (SELECT FROM {l} l JOIN {m} m ON m.id = l.v % 2
        WHERE l.id + 0 < 14 LIMIT 10) s""",
    "SELECT count(*) FROM (SELECT FROM {l} l JOIN {m} m ON m.id = l.c LIMIT 10) s",
    """SELECT (SELECT l.v FROM {l} l WHERE l.c = m.id AND l.id <= m.id + 9000
        ORDER BY l.id DESC LIMIT 1) FROM {m} m WHERE m.id + 0 < 2""",
    """SELECT s.* FROM t0 m, LATERAL (SELECT count(*), max(l.pad) FROM wide x
        JOIN {l} l ON l.pad = x.pad WHERE x.id > m.id) s WHERE m.id = 0""",
    """SELECT count(*), count(pad) FROM (SELECT x.id, l.pad FROM indexed x LEFT JOIN {l} l
        ON l.pad = x.pad AND l.v + 0 >= 0 AND l.c + 0 >= 0 ORDER BY x.id) s""",
]


class FloorForms:
    """A part of Generator, whose expressions and joins it uses."""

    def _floor_forms(self):
        if self.schema.size is HUGE:
            forms = [self._sent_whole] * 3 + [self._star] * 4
            return forms + [self._local, self._many_keys] * 2
        return [self._sent_whole] * 2 + [self._star] * 2

    def _neighbours(self, first):
        """That table and more of its server's, and conditions that can be sent there."""
        tables, conditions = [f"{first} x0"], []
        for n in range(1, 2 + self.dice.below(3)):
            others = [name for name in self.schema.neighbours if name != first]
            tables.append(f"{self.dice.pick(others)} x{n}")
            key = self.dice.pick(["id", "id", "c"])
            conditions.append(f"x{n}.id = x{self.dice.below(n)}.{key}")
        scope = [f"x{n}" for n in range(len(tables))]
        while self.dice.one_in(2) and len(conditions) < 5:
            conditions.append(self.dice.pick(SENT_FILTERS).format(self.dice.pick(scope)))
        return tables, conditions, scope

    def _sent_whole(self):
        """A join on one server: alone, under a total, or beside a local table."""
        tables, conditions, scope = self._neighbours(
            self.dice.pick(self.schema.neighbours)
        )
        if self.dice.one_in(3):
            tables.append(f"{self.dice.pick(self.schema.local_tables)} m")
            conditions.append(f"m.id = {self.dice.pick(scope)}.{self.dice.pick('cv')}")
            scope.append("m")
        return self._report_on(
            f"{', '.join(tables)} WHERE {' AND '.join(conditions)}", scope
        )

    def _written_whole(self):
        target = self.dice.pick(self.schema.neighbours)
        (table, *others), conditions, _ = self._neighbours(target)
        change = self.dice.pick(["DELETE FROM {} USING", "UPDATE {} SET v = 9 FROM"])
        text = f"{change.format(table)} {', '.join(others)}"
        case = self._write(f"{text} WHERE {' AND '.join(conditions)}", target)
        case.only_whole = target not in self.schema.updatable
        return case

    def _star(self):
        """Three to six tables.  A row has at most one match in each dimension."""
        huge = self.schema.size is HUGE
        facts = ["t1", "t2", "t3", "t4", "t6"] if huge else self.schema.tables
        dimensions = [*LOCAL_ROWS, *LOCAL_ROWS, "r0", "r1"] if huge else ["t0", "r0"]
        source, scope, filters = f"{self.dice.pick(facts)} f", ["f"], []
        for n in range(2 + self.dice.below(4)):
            names = self.schema.tables if self.dice.one_in(4) else dimensions
            owner = self.dice.pick(scope) if self.dice.one_in(5) else "f"
            key = f"{owner}.{self.dice.pick(['v', 'c', 'id', 'v', 'id % 20'])}"
            kind = self.dice.pick(["JOIN", "JOIN", "JOIN", "LEFT JOIN"])
            source += f" {kind} {self.dice.pick(names)} d{n} ON d{n}.id = {key}"
            scope.append(f"d{n}")
            if self.dice.one_in(3 if huge else 6):
                filters.append(self.dice.pick(DIMENSION_FILTERS).format(f"d{n}"))
        where = f" WHERE {' AND '.join(filters)}" if filters else ""
        return self._report_on(source + where, scope)

    def _report_on(self, source, scope):
        """A total, totals by group, the top few of those or of the rows, or all rows."""
        total = self.dice.pick(SENT_TOTALS).format(self.dice.pick(scope))
        groups = f"SELECT {self.dice.pick(scope)}.v, {total} FROM {source} GROUP BY 1"
        rows = f"SELECT {', '.join(f'{alias}.id' for alias in scope)} FROM {source}"
        forms = [f"SELECT {total} FROM {source}", groups]
        forms += [f"{groups} ORDER BY 2, 1 LIMIT 3", f"{rows} ORDER BY 1 DESC LIMIT 5"]
        return Case([self.dice.pick(forms + [rows] * (1 + (self.schema.size is SMALL)))])

    def _many_keys(self):
        """Thousands of keys, of up to three columns, for a huge foreign table."""
        columns = self.dice.pick(["id", "id c", "c v", "id a", "c a b", "a"]).split()
        match = " AND ".join(f"l.{column} = m.{column}" for column in columns)
        rows = self._against("t6", self.dice.pick(["t1", "t3", "t4"]), match, "l.v")
        return Case([f"SELECT count(*), sum(hashtext(r::text)) FROM ({rows}) r"])

    def _local(self):
        main = self.dice.pick(list(LOCAL_ROWS))
        large = self.dice.pick(["wide", "indexed"])
        text = self.dice.pick(LOCAL_QUERIES).format(m=main, l=large)
        return Case([text], settings=self.dice.pick([[], ["work_mem = '256kB'"]]))
