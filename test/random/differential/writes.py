"""Random statements that write or lock rows."""

from .case import Case
from .remote import COLUMNS
from .schema import HUGE


class WriteForms:
    """A part of Generator, whose expressions and joins it uses."""

    def _write_forms(self):
        forms = [self._insert, self._insert_from_target, self._writing_cte]
        forms += [self._update, self._delete, self._written_whole] * 2
        forms += [self._narrowed_write] * 2
        return forms + [self._merge, self._correlated_update, self._triggered, self._loop]

    def _locking(self):
        (left, locked), (right, other) = self._relation(self.schema.tables), self._from(
            []
        )
        join = f"{left} {self.dice.pick(['JOIN', 'LEFT JOIN'])}"
        right = f"({right})" if len(other) > 1 else right
        text = f"SELECT {', '.join(self._outputs(locked + other))} FROM {join} {right}"
        text += f" ON {self._match(locked, other)}"
        # With a row lock, 18 loses the one-time filter of a join that it sends away.
        return Case([f"{text} FOR SHARE OF {locked[0]}"], reference=[text])

    def _locking_lookup(self):
        (left, scope), (right, locked) = self._from([]), self._relation(
            self.schema.tables
        )
        text = f"SELECT {', '.join(self._outputs(scope + locked))} FROM {left}"
        text += f" JOIN {right} ON {self._match(scope, locked)}"
        return Case([f"{text} FOR UPDATE OF {locked[0]}"], reference=[text])

    def _correlated_update(self):
        value = f"hashtext({self._scalar(['t'])}::text)"
        return self._write(f"UPDATE t0 t SET v = {value} RETURNING id, v", "t0")

    def _written(self, names):
        """Whether stock sees its own writes to a foreign table depends on the plan."""
        name = self._name(names)
        if name != "t0":
            tables = set(self.schema.tables) - {name}
            self.readable = [table for table in self.readable if table in tables]
        return name

    def _write(self, statement, target, columns="id, c, v"):
        if self.schema.size is HUGE:
            columns = f"count(*), sum(hashtext(ROW({columns})::text))"
        return Case([statement], checks=[f"SELECT {columns} FROM {target}"])

    def _new_rows(self):
        """A query for id, c and v.  Which row gets which id depends on the plan."""
        source, scope = self._joined()
        values = f"-1 - row_number() OVER () AS id, {scope[0]}.id AS c, {scope[-1]}.v"
        return f"SELECT {values} FROM {source}"

    def _insert(self):
        target = self._written(["t0", "t1"])
        insert = f"INSERT INTO {target} (id, c, v) {self._new_rows()} RETURNING c, v"
        return self._write(insert, target, "c, v")

    def _insert_from_target(self):
        """The reference sorts its rows, and so has read them all before it writes."""
        target = self._written(["t1", "t1", "t0"])
        main = self._name([name for name in self.readable if name != target])
        self.budget -= 2
        rows = self._against(main, target, self._match(["m"], ["l"]), "l.v")
        insert = f"INSERT INTO {target} (id, c) SELECT -1 - row_number() OVER (), id"
        insert += f" FROM ({rows}) r"
        case = self._write(insert, target, "c, v")
        case.reference = [f"{insert} ORDER BY id"]
        return case

    def _writing_cte(self):
        """A join reads what one write returns, or feeds one write beside another."""
        target = self._written(["t1"])
        self.readable = [name for name in self.readable if name != "t0"]
        moved = f"WITH w AS (DELETE FROM t0 WHERE v > 1 RETURNING {', '.join(COLUMNS)})"
        lookup, scope = self._relation(self.readable)
        join = f"w {self.dice.pick(['JOIN', 'LEFT JOIN'])} {lookup}"
        join += f" ON {self._match(['w'], scope)}"
        insert = f"INSERT INTO {target} (id, c, v)"
        forms = [
            f"{moved} {insert} SELECT -1 - row_number() OVER (), w.id, {scope[0]}.v"
            f" FROM {join}",
            f"WITH w AS ({insert} SELECT -1 - id, c, v FROM t0 RETURNING *)"
            f" SELECT w.id, {scope[0]}.id FROM {join}",
            f"{moved}, x AS ({insert} VALUES (-1, 1, 1)) SELECT w.id, {scope[0]}.id"
            f" FROM {join}",
        ]
        return self._write(self.dice.pick(forms), target, "c, v")

    def _triggered(self):
        """An AFTER trigger writes t1, which the statement may have read."""
        return self._write(f"INSERT INTO journal {self._new_rows()}", "t1", "c, v")

    def _loop(self):
        target = self._written(["t1"])
        loop = f"FOR r IN {self._new_rows()} LOOP"
        loop += f" INSERT INTO {target} (id, c, v) VALUES (r.id, r.c, r.v); END LOOP"
        return self._write(f"DO $$DECLARE r record; BEGIN {loop}; END$$", target, "c, v")

    def _target(self):
        """A table to write, and a FROM clause with the condition that joins them."""
        name, target = self._written(self.schema.updatable), self._alias()
        self.budget -= 1
        source, scope = self._from([])
        return name, target, source, scope, self._match([target], scope)

    def _update(self):
        name, target, source, _, match = self._target()
        change = (
            f"UPDATE {name} {target} SET v = {target}.id + 10 FROM {source} WHERE {match}"
        )
        change += f" RETURNING {target}.id, {target}.a, {target}.v"
        case = self._write(change, name)
        # Where stock rescans a foreign target, it updates a row once for each match.
        once = f"WITH w AS ({change}) SELECT DISTINCT ON (id) * FROM w"
        case.reference = [once]
        return case

    def _delete(self):
        name, target, source, scope, match = self._target()
        change = self.dice.pick(
            [
                "USING {} WHERE {}",
                "WHERE NOT EXISTS (SELECT FROM {} WHERE {})",
                "WHERE EXISTS (SELECT FROM {} WHERE {})",
                "WHERE {2} IN (SELECT {3} FROM {0})",
            ]
        ).format(source, match, *self._key_pair([target], scope))
        return self._write(
            f"DELETE FROM {name} {target} {change} RETURNING {target}.id, {target}.b",
            name,
        )

    def _merge(self):
        source = self.dice.pick(self.readable)
        actions = [
            "WHEN MATCHED AND s.v > 4 THEN DELETE",
            "WHEN MATCHED THEN UPDATE SET v = s.v",
        ]
        actions.append("WHEN NOT MATCHED THEN INSERT (id, v) VALUES (-1 - s.id, s.v)")
        match = f"t.{self.dice.pick(['c', 'id'])} = s.id" + (
            f" AND {self._filter(['s', 't'])}" if self.dice.one_in(3) else ""
        )
        chosen = self.dice.pick([actions[1:2], actions[:2], actions[2:], actions])
        return self._write(
            f"MERGE INTO t0 t USING {source} s ON {match} {' '.join(chosen)}", "t0"
        )
