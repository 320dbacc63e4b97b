"""Random statements in and around functions that have settings of their own.

The policy of the table `owned` shows a tenant half of the rows, and the tenant "all"
every row.  So a row that is read under another's settings changes the answer.
"""

from .case import Case

_ROWS_OF = """CREATE FUNCTION {}(query text, writes int) RETURNS SETOF text
  LANGUAGE plpgsql {} AS $$
  DECLARE r record;
  BEGIN
    FOR r IN EXECUTE query LOOP
      writes := writes - 1;
      IF writes >= 0 THEN PERFORM audit(); END IF;
      RETURN NEXT r::text;
    END LOOP;
  END$$;
"""
READERS = {
    "rows_of": "",
    "rows_of_other": "SET app.tenant = '1' SET timezone = 'EST+5'",
    "rows_of_all": "SET app.tenant = 'all' SET work_mem = '64kB'",
    "rows_of_owner": "SECURITY DEFINER SET search_path = public, round",
}
FUNCTIONS = """
CREATE FUNCTION audit() RETURNS int LANGUAGE plpgsql SECURITY DEFINER
  SET app.tenant = 'all' SET timezone = 'UTC' SET search_path = pg_catalog AS $$
  BEGIN
    INSERT INTO round.audit0 VALUES (0);
    INSERT INTO round.audit1 VALUES (1);
    RETURN 1;
  END$$;
CREATE FUNCTION tenant() RETURNS int LANGUAGE plpgsql STABLE AS
  $$BEGIN RETURN current_setting('app.tenant'); END$$;
CREATE FUNCTION rows_of_each_tenant(query text) RETURNS SETOF int LANGUAGE plpgsql AS $$
  DECLARE id int;
  BEGIN
    FOR id IN EXECUTE query LOOP
      PERFORM set_config('app.tenant', (id % 2)::text, true);
      RETURN NEXT id;
    END LOOP;
  END$$;
""" + "".join(
    _ROWS_OF.format(*reader) for reader in READERS.items()
)


class RoutineForms:
    """A part of Generator, whose expressions and joins it uses."""

    def _routine_forms(self):
        return [self._in_function] * 2 + [self._around_function, self._two_tenants]

    def _tenants_query(self):
        """A query that mostly reads `owned`, or else the tenant's name."""
        if self.dice.one_in(3):
            self.readable = self.readable + ["owned"] * 3
            return self._select()[0]
        self.previous = "owned"
        self.budget -= 2
        sides = ["owned", self._name(["t1", "t1", *self.readable])]
        match = self._match(["m"], ["l"])
        if self.dice.one_in(4):
            side = self.dice.pick("ml")
            match += f" AND current_setting('app.tenant') IN ({side}.v::text, 'all')"
        return self._against(*self.dice.pick([sides, sides, sides[::-1]]), match, "l.v")

    def _in_function(self):
        """A loop, whose first turns may call a function that writes to remote tables."""
        query = self._tenants_query()
        reader, writes = self.dice.pick(list(READERS)), self.dice.pick([0, 1, 1, 3])
        return Case([f"SELECT {reader}($query${query}$query$, {writes})"], query=query)

    def _around_function(self):
        """That function is called while a cursor is open, or for a row of the answer."""
        query = self._tenants_query()
        cursor = [f"DECLARE k CURSOR FOR {query}", "FETCH 1 k", "SELECT audit()"]
        call = f"""SELECT r::text, CASE WHEN row_number() OVER () = 2 THEN audit() END
            IS DISTINCT FROM 0 FROM ({query}) r"""
        return Case(self.dice.pick([[*cursor, "FETCH ALL k"], [call]]), query=query)

    def _two_tenants(self):
        query = self._tenants_query()
        change = self.dice.pick(["app.tenant = '1'", "ROLE NONE", "timezone = 'EST+5'"])
        runs = [f"PREPARE p AS {query}; EXECUTE p", f"SET LOCAL {change}; EXECUTE p"]
        return Case(runs, query=query)
