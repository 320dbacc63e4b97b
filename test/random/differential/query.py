"""Random statements and settings for the differential tester.

Whatever the plan, a statement made here has one right set of rows. Each list of
options starts with its simplest, which is what shrinking relies on.
"""

from .case import Case
from .floors import FloorForms
from .mismatch import PAIRS
from .narrowed import NarrowedForms
from .remote import COLUMNS, NOT_ABROAD
from .restated import RestatedForms
from .routines import RoutineForms
from .schema import HUGE, LOCAL_ROWS, QUOTIENTS, SMALL, literal
from .totals import ONLY_TOTALS, TotalForms
from .writes import WriteForms

MODES = ["once", "cached", "reload", "cached", "auto"]
HUGE_MODES = ["auto"] * 8 + ["once", "cached"]
BATCH_SIZES = [f"lookupjoin.batch_size = {size}" for size in (1, 2, 3, 7, 100)]
SETTINGS = [  # one case in so many draws from these; half as many on huge tables
    (2, BATCH_SIZES),
    (
        2,
        [
            f"lookupjoin.memory_limit = '{limit}'"
            for limit in ("64kB", "64kB", "64kB", "100kB", "160kB", "256kB", "1MB")
        ],
    ),
    (40, ["lookupjoin.enabled = 'foreign'"]),
    (12, ["lookupjoin.direct_remote_read = off"]),
    (8, ["work_mem = '64kB'"]),
    (3, ["enable_partitionwise_join = on"]),
    (
        4,
        [
            "enable_hashjoin = off",
            "enable_seqscan = off",
            "enable_sort = off",
            "enable_material = off",
        ],
    ),
    (
        6,
        [
            "enable_hashjoin = off; SET LOCAL enable_mergejoin = off;"
            " SET LOCAL enable_nestloop = off"
        ],
    ),
    (
        6,
        [
            "join_collapse_limit = 1",
            "from_collapse_limit = 1",
            "geqo_threshold = 2",
            "enable_partition_pruning = off",
        ],
    ),
]
PARALLEL = [
    "max_parallel_workers_per_gather = 2",
    "parallel_setup_cost = 0",
    "parallel_tuple_cost = 0",
    "min_parallel_table_scan_size = 0",
]
FOLDS = [  # each has the columns id, c and v
    "SELECT min(id) AS id, c, count(*)::int AS v FROM {rows} GROUP BY c",
    "SELECT id, max(c) AS c, sum(v)::int AS v FROM {rows} GROUP BY id HAVING max(v) > 1",
    "SELECT id, c, count(*)::int AS v FROM {rows} GROUP BY ROLLUP (id, c)",
    "SELECT DISTINCT {n} FROM {rows}",
    "SELECT DISTINCT ON ({key}) {n} FROM {rows} ORDER BY {key}, {n}",
    "SELECT id, c, (rank() OVER (PARTITION BY {key} ORDER BY {n}))::int AS v FROM {rows}",
    """SELECT {n} FROM (SELECT {n}, row_number() OVER (PARTITION BY {key} ORDER BY {n}) AS
        place FROM {rows}) ranked WHERE place <= 2""",
    "SELECT id, c, (count(*) OVER ())::int AS v FROM {rows}",
    "SELECT {n} FROM {rows} UNION SELECT {n} FROM {other}",
    "SELECT {n} FROM {rows} UNION ALL SELECT {n} FROM {other} WHERE v > 2",
    "SELECT {n} FROM {rows} INTERSECT SELECT {n} FROM {other}",
    "SELECT {n} FROM {rows} EXCEPT SELECT {n} FROM {other}",
    "SELECT {n} FROM {rows} ORDER BY {n} LIMIT 9",
]
NARROW_RANGES = [  # of {r}, that hold a point of {l}
    "{l}.id BETWEEN {r}.c AND {r}.c + 2",
    "{r}.id BETWEEN {l}.c - 1 AND {l}.c + 1",
    "{l}.c >= {r}.id AND {l}.c < {r}.id + {r}.v",
    "{l}.c > {r}.id - 2 AND {r}.id >= {l}.c",
    "{l}.id BETWEEN {r}.id AND coalesce({r}.v, {r}.id)",
    "{l}.a BETWEEN {r}.a AND {r}.a",
    "{l}.b >= {r}.b AND {l}.b <= {r}.b",
    "int4range({r}.id, {r}.id + coalesce({r}.v, 1)) @> {l}.id",
    "{l}.c::numeric <@ numrange({r}.id, {r}.id + coalesce({r}.v, 0), '(]')",
    "'1.0.0.0'::inet + {l}.id <<= set_masklen('1.0.0.0'::inet + {r}.id, 32 - {r}.v % 3)",
    "set_masklen('::'::inet + {r}.id, 126) >> '::'::inet + {l}.id",
]
WIDE_RANGES = [
    "{l}.id BETWEEN {r}.c AND {r}.id",
    "{l}.v >= {r}.v AND ({r}.c IS NULL OR {l}.v < {r}.c)",
    "({r}.v IS NULL OR {r}.v < {l}.c) AND coalesce({l}.c <= {r}.id, true)",
    "{l}.id >= {r}.id AND {l}.c <= coalesce({r}.c, 9999)",
    "int4range({r}.v, {r}.v + {r}.id) @> {l}.v",
    "({l}.a >= {r}.a) IS NOT FALSE AND {l}.b < {r}.b",
]
SUBQUERIES = [  # of the rows {rows}, which are called {i}
    "(SELECT count(*) FROM {rows})",
    "(SELECT {i}.v FROM {rows} AND {i}.id = {o}.c)",
    "(SELECT {i}.pad FROM {rows} ORDER BY {i}.id DESC, {i}.pad LIMIT 1)",
    "(SELECT max({i}.id) + {o}.v FROM {rows} AND {i}.id <= {o}.id)",
    "(SELECT 12 / min({i}.v + 1 - {o}.v + {o}.v) FROM {rows} HAVING count(*) > 1)",
    "ARRAY(SELECT {i}.id FROM {rows} ORDER BY 1)",
    "ARRAY(SELECT {i}.c FROM {rows} GROUP BY 1 ORDER BY 1 LIMIT {o}.v)",
    "(SELECT {i}.id FROM {rows} AND {i}.a <= {o}.a ORDER BY {i}.a DESC, 1 LIMIT 1)",
    "EXISTS (SELECT FROM {rows})",
    "({o}.v > 4 OR EXISTS (SELECT FROM {rows}))",
    "CASE WHEN {o}.v < 3 THEN NOT EXISTS (SELECT FROM {rows}) END",
    "CASE WHEN same({o}.v) <> 0 THEN (SELECT sum(8 / {o}.v + {i}.v) FROM {rows}) END",
    "CASE WHEN -{o}.v <> 0 THEN EXISTS (SELECT FROM {rows} AND {i}.v < 9 / {o}.v) END",
    "CASE WHEN {o}.c IN (SELECT id FROM t1 WHERE v > 1) THEN 1 END",
    "({o}.id > ALL (SELECT {i}.id FROM {rows}))",
]
LATERALS = [  # each has the columns id and v
    "SELECT min({i}.id) AS id, count(*) AS v FROM {rows}",
    "SELECT {i}.id, {i}.v FROM {rows} ORDER BY 1, 2 LIMIT 2",
    "SELECT {i}.id, {i}.v FROM {rows} AND {i}.id <= {o}.id ORDER BY 1 DESC, 2 LIMIT 1",
    "SELECT {i}.id, {i}.v FROM {rows} AND {i}.c > {o}.v ORDER BY {i}.c, 1, 2 LIMIT 3",
    "SELECT {i}.id, {i}.v FROM {rows} OFFSET 0",
    "SELECT 1 AS id, json_agg({i}.id ORDER BY {i}.id)::text AS v FROM {rows}",
    "SELECT {i}.id, {nested} AS v FROM {rows} OFFSET 0",
    "SELECT 1 AS id, sum(hashtext({nested}::text)) AS v FROM {rows}",
]


class Generator(
    WriteForms, NarrowedForms, FloorForms, RoutineForms, RestatedForms, TotalForms
):
    """Makes one case. A scope is the list of aliases that an expression may use."""

    def __init__(self, schema, dice):
        self.schema, self.dice = schema, dice
        # relations left before the case stops growing
        self.budget = 4 if schema.size is SMALL else 2
        self.readable = schema.relations
        self.previous = None  # the relation picked last
        self.aliases = 0
        self.tables = set()  # aliases that have system columns
        self.parameter = "3"

    def case(self, only_writes=False):
        settings = self._settings()
        forms = [self._plain] * 8 + [
            self._limited,
            self._checksum,
            self._prepared,
            self._cursor,
            self._scroll,
        ]
        forms += [self._recursive, self._guarded, self._pruned]
        forms += [self._correlated] * 4 + self._narrowed_forms()
        forms += [self._mismatched] * (3 if self.schema.size is SMALL else 0)
        forms += [self._locking, self._locking_lookup]
        forms += [self._delicate, *self._floor_forms(), *self._routine_forms()]
        forms += self._restated_forms() + self._total_forms()
        forms = forms * (not only_writes) + self._write_forms()
        form = self.dice.pick(self._total_forms() if ONLY_TOTALS else forms)
        case = form()
        case.form = form.__name__.strip("_")
        if case.only_whole:  # other settings might keep stock from sending it
            settings = ["lookupjoin.mode = auto"]
        case.settings = settings + case.settings
        return case

    def _settings(self):
        huge = self.schema.size is HUGE
        mode = self.dice.pick(HUGE_MODES if huge else MODES)
        settings = [
            self.dice.pick(options)
            for odds, options in SETTINGS
            if self.dice.one_in(odds * 2 if huge else odds)
        ]
        if huge and mode == "cached":  # or else thousands of scans of the remote table
            settings = [setting for setting in settings if setting not in BATCH_SIZES]
        settings.insert(0, f"lookupjoin.mode = {mode}")
        if self.dice.one_in(25):
            settings += PARALLEL + [
                f"parallel_leader_participation = {self.dice.pick(['on', 'off'])}"
            ]
        return settings

    # Expressions

    def _grows(self, odds):
        return self.dice.one_in(odds) and self.budget > 0

    def _key(self, scope, column):
        key = f"{self.dice.pick(scope)}.{column}"
        if not self.dice.one_in(7):
            return key
        forms = [
            "same({})",
            "CASE WHEN {}.v > 1 THEN {{}} END".format(self.dice.pick(scope)),
            "volatile_same({})",
            "CASE WHEN same(true) OR (SELECT fails()) THEN {} END",
        ]
        if column in ("c", "id"):
            forms += [
                "{}::bigint + 1",
                "{} % 5",
                "coalesce({}, 1)",
                "{}::numeric",
                "{0} + {0} % 2 * 4294967296",
            ]
        return f"({self.dice.pick(forms).format(key)})"

    def _key_pair(self, left, right):
        if self.dice.one_in(12):
            return self._expression_keys(left, right)
        columns = self.dice.pick(
            ["c c", "a a", "a a", "b b", "c id", "id c", "id id"]
        ).split()
        keys = [self._key(left, columns[0]), self._key(right, columns[1])]
        casts = self.schema.families[columns[0].replace("id", "c")].casts
        if casts and self.dice.one_in(6):
            for side in self.dice.pick([[1], [0], [0, 1]]):
                keys[side] += f"::{self.dice.pick(casts)}"
        elif columns[0] in ("c", "id") and self.dice.one_in(10):
            form = self.dice.pick(
                ["{}::bigint::text", "lower({}::bigint::text)", "abs({}::numeric)"]
            )
            keys = [form.format(key) for key in keys]
        return keys

    def _equality(self, left, right):
        operator = "IS NOT DISTINCT FROM" if self.dice.one_in(8) else "="
        return f" {operator} ".join(self._key_pair(left, right))

    def _arm(self, left, right):
        left, right = self.dice.pick([(left, right)] * 4 + [(right, left)])
        column = self.dice.pick(["id", "c", "a", "b"])
        key = f"{self.dice.pick(right)}.{column}"
        names = ["id", "c"] if column in ("id", "c") else [column]
        values = [f"{self.dice.pick(left)}.{self.dice.pick(names)}" for _ in range(3)]
        forms = ["{} = {}", "{} = {}", "{} = ANY (ARRAY[{}, {}, {}])", "{} IN ({}, {})"]
        arm = self.dice.pick(forms).format(key, *values)
        return f"{arm} AND {self._filter(left + right)}" if self.dice.one_in(5) else arm

    def _alternatives(self, left, right):
        """A match on any of several keys, or on a list of them."""
        arms = [self._arm(left, right) for _ in range(1 + self.dice.below(3))]
        if self.dice.one_in(6):
            arms.append(self._equality(left, right))
        return f"({' OR '.join(arms)})"

    def _range(self, left, right, equality):
        """A range beside the equality or, where stock can bear it, in its place."""
        alone = self.schema.size is not HUGE and not self.dice.one_in(3)
        forms = NARROW_RANGES
        if self.schema.size is SMALL or not alone:
            forms = forms + WIDE_RANGES
        form = self.dice.pick(forms)
        limits = form.format(l=self.dice.pick(left), r=self.dice.pick(right))
        return [limits] if alone else equality + [limits]

    def _match(self, left, right):
        parts = [self._equality(left, right)]
        if self.dice.one_in(7):
            parts = [self._alternatives(left, right)]
        elif self.dice.one_in(6):
            parts = self._range(left, right, parts)
        elif self.dice.one_in(8):
            bound = self._bound(self.dice.pick(right), self.dice.pick(left))
            alone = self.schema.size is SMALL and self.dice.one_in(2)
            parts = [bound] if alone else parts + [bound]
        while self.dice.one_in(6):
            parts.append(self._equality(right, left))
        if self.dice.one_in(5):
            residual = self.dice.pick(
                [
                    "{}.v <= {}.v",
                    "{}.id <> {}.id",
                    "({}.v > 3 OR {}.v IS NULL)",
                    "{}.pad >= {}.pad",
                ]
            )
            parts.append(residual.format(self.dice.pick(left), self.dice.pick(right)))
        if self.dice.one_in(4):
            parts.append(self._filter(right + left))
        return " AND ".join(parts)

    def _filter(self, scope):
        if self._grows(4):
            return self._sublink(scope)
        if self.dice.one_in(5):
            return self._stable_filter(self.dice.pick(scope))
        odd = [key for key in self.schema.families["a"].odd if key != NOT_ABROAD]
        forms = [
            "{x}.v > 1",
            "{x}.v <> {p}",
            "{x}.id % 3 <> 0",
            "{x}.a IS NOT NULL",
            "{x}.c IS NULL",
            "{x}.c = {p}",
        ]
        forms += [
            "{x}.c IN (1, 2, 4, {p})",
            "same({x}.v) < 6",
            "volatile_same({x}.v) < 6",
            "length({x}.pad) > 1",
        ]
        forms += [
            "({x}.v < 5 OR {y}.b IS NULL)",
            "coalesce({x}.v, 0) <= {y}.id",
            "{x}.v <> (SELECT {p})",
        ]
        forms += ["same({p}) > 0", "same({p}) < 0", "{x}.a IS DISTINCT FROM {odd}"]
        forms += ["{x}.c < same({p})", "{x}.c = (SELECT {p})", "{x}.c > (SELECT 14)"]
        forms += ["coalesce(same({x}.v IS DISTINCT FROM 1), (SELECT fails()))"]
        return self.dice.pick(forms).format(
            x=self.dice.pick(scope),
            y=self.dice.pick(scope),
            p=self.parameter,
            odd=literal(self.dice.pick(odd or [None])),
        )

    def _where(self, scope):
        return f" WHERE {self._filter(scope)}" if self.dice.one_in(3) else ""

    def _sublink(self, scope):
        if self.dice.one_in(6):
            return self._not_in(scope)
        source, inner = self._from(scope)
        if self.dice.one_in(3):
            outer_key, inner_key = self._key_pair(scope, inner)
            operator = self.dice.pick(["IN", "IN", "IN", "NOT IN"])
            source += self._where(inner)
            return f"{outer_key} {operator} (SELECT {inner_key} FROM {source})"
        test = self.dice.pick(["EXISTS", "NOT EXISTS"])
        test += f" (SELECT FROM {source} WHERE {self._match(scope, inner)})"
        return f"({test} OR {scope[0]}.v = 2)" if self.dice.one_in(6) else test

    def _subplan(self, scope):
        """A correlated join, which is rescanned for each row of the scope."""
        source, inner = self._from(scope, joins=1)
        form = self.dice.pick(
            [
                "(SELECT sum({}.id) FROM {} WHERE {})",
                "ARRAY(SELECT {}.id FROM {} WHERE {} ORDER BY 1 LIMIT 2)",
            ]
        )
        condition = self.dice.pick(["{}.v <= {}.v", "{}.c = {}.c"]).format(
            self.dice.pick(inner), self.dice.pick(scope)
        )
        return form.format(self.dice.pick(inner), source, condition)

    def _subquery(self, scope, forms):
        """One of some correlated subqueries, mostly of a foreign table."""
        self.previous = "t0"
        if self._grows(4):
            source, inner = self._from(scope)
        else:
            source, inner = self._relation(["t1", "t1", "t1", "t0"] + self.readable)
        match = self._match(scope, inner)
        if self.dice.one_in(2):
            match = "{}.{} = {}.c".format(inner[0], self.dice.pick(["id", "c"]), scope[0])
        elif self.schema.size is SMALL and self.dice.one_in(4):
            match = "true"
        form = self.dice.pick(forms)
        return form.format(
            rows=f"{source} WHERE {match}",
            i=inner[0],
            o=self.dice.pick(scope),
            nested="{nested}" in form and self._subquery(inner, SUBQUERIES),
        )

    def _output(self, scope):
        if self._grows(25):
            return self._subplan(scope)
        alias = self.dice.pick(scope)
        forms = [f"{alias}.{column}" for column in COLUMNS] + [
            f"md5({alias}.pad)",
            f"md5({alias}::text)",
        ]
        forms += [f"{alias}.v + {scope[0]}.id", f"{alias} IS NULL"]
        if alias in self.tables:
            forms += [f"{alias}.tableoid", f"{alias}.ctid"]
        return self.dice.pick(forms)

    def _outputs(self, scope):
        outputs = [] if self.dice.one_in(8) else [f"{alias}.id" for alias in scope]
        return outputs + [self._output(scope) for _ in range(1 + self.dice.below(3))]

    # FROM clauses

    def _scalar(self, scope):
        return self._subquery(scope, SUBQUERIES)

    def _alias(self):
        self.aliases += 1
        return f"x{self.aliases}"

    def _name(self, names):
        """Huge relations mostly take turns with local ones."""
        if self.schema.size is HUGE and self.previous and not self.dice.one_in(8):
            local = self.previous in LOCAL_ROWS
            names = [name for name in names if (name in LOCAL_ROWS) != local] or names
        self.previous = self.dice.pick(names)
        return self.previous

    def _relation(self, names):
        name, alias = self._name(names), self._alias()
        self.budget -= 1
        if name in self.schema.updatable:
            self.tables.add(alias)
        sample = (
            " TABLESAMPLE BERNOULLI (70) REPEATABLE (1)"
            if name == "t0" and self.dice.one_in(20)
            else ""
        )
        return f"{name} {alias}{sample}", [alias]

    def _derived(self, outer):
        """A subquery with the usual columns, which may refer to the outer scope."""
        source, scope = self._from(outer)
        columns = {column: f"{self.dice.pick(scope)}.{column}" for column in COLUMNS}
        if self.dice.one_in(2):
            columns[self.dice.pick("vc")] = self.dice.pick(
                ["2", "coalesce({}.v, 1)"]
            ).format(self.dice.pick(scope + outer))
        where = (
            f" WHERE {self._match(outer, scope)}"
            if outer and self.dice.one_in(3)
            else self._where(scope + outer)
        )
        outputs = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        return f"SELECT {outputs} FROM {source}{where}"

    def _folded(self, rows):
        """Those rows, grouped, ranked or combined.  No tie is left to the plan."""
        key = self.dice.pick(["c", "id", "c", "v"])
        text = {"n": "id, c, v", "key": key, "rows": f"({rows}) r"}
        text["other"] = self.dice.pick(self.readable)
        body = self.dice.pick(FOLDS).format(**text)
        if self.dice.one_in(6):
            body = f"WITH w AS ({body}) TABLE w"
        return self._with_usual_columns(body)

    def _with_usual_columns(self, body):
        same = ", ".join(
            f"(SELECT {name} FROM t0 WHERE false) AS {name}" for name in "ab"
        )
        return f"SELECT id, {same}, c, v, '' AS pad FROM ({body}) f"

    def _item(self, outer):
        if self._grows(14):
            alias = self._alias()
            return f"({self._restated_item()}) {alias}", [alias]
        if self._grows(7):
            alias = self._alias()
            return f"({self._folded(self._derived([]))}) {alias}", [alias]
        if self._grows(20):
            alias = self._alias()
            return f"({self._narrowed_item()}) {alias}", [alias]
        if not self._grows(6):
            return self._relation(self.readable)
        outer = outer if self.dice.one_in(2) else []
        forms = [
            "{}",
            "{}",
            "{} OFFSET 0",
            "WITH w AS MATERIALIZED ({}) TABLE w",
            "{} UNION ALL {other}",
        ]
        other = f"SELECT {', '.join(COLUMNS)} FROM {self.dice.pick(self.readable)}"
        body = self.dice.pick(forms).format(self._derived(outer), other=other)
        alias = self._alias()
        return f"{'LATERAL ' if outer else ''}({body}) {alias}", [alias]

    def _from(self, outer, joins=0):
        source, scope = self._item(outer)
        while joins > 0 or self._grows(4):
            joins -= 1
            kind = self.dice.pick(
                ["JOIN"] * 6 + ["LEFT JOIN"] * 6 + ["RIGHT JOIN"] * 2 + ["FULL JOIN"]
            )
            visible = outer + scope if kind in ("JOIN", "LEFT JOIN") else outer
            right, added = self._from(visible)
            if len(added) > 1:
                right = f"({right})"
            condition = (
                f"{scope[0]}.c = {added[0]}.id"
                if kind == "FULL JOIN"
                else self._match(scope, added)
            )
            source, scope = f"{source} {kind} {right} ON {condition}", scope + added
        return source, scope

    # Statements

    def _joined(self):
        """A FROM and WHERE that hold at least one join."""
        if self.dice.one_in(4):
            source, scope = self._from([])
            return f"{source} WHERE {self._sublink(scope)}", scope
        source, scope = self._from([], joins=1)
        return source + self._where(scope), scope

    def _select(self):
        source, scope = self._joined()
        order = []
        while self.dice.one_in(3) and len(order) < 2:
            order.append(f"{self.dice.pick(scope)}.{self.dice.pick(['id', 'c'])}")
        text = f"SELECT {', '.join(order + self._outputs(scope))} FROM {source}"
        if order:
            text += f" ORDER BY {', '.join(order)}{self.dice.pick(['', ' DESC'])}"
        return text, len(order)

    def _correlated(self):
        """Stock runs a subquery for each outer row, so those must be few."""
        if self.schema.size is HUGE:
            source, scope = self._relation(["t0", "t5"])
        elif self.schema.size is SMALL:
            source, scope = self._from([])
        else:
            source, scope = self._relation(self.readable)
        outputs = [f"{alias}.id" for alias in scope]
        while len(outputs) == len(scope) or self.dice.one_in(4):
            if self.dice.one_in(3):
                alias, body = self._alias(), self._subquery(scope, LATERALS)
                kind = self.dice.pick(["LEFT JOIN", "JOIN"])
                source += f" {kind} LATERAL ({body}) {alias} ON true"
                outputs += [f"{alias}.id", f"{alias}.v"]
            else:
                outputs.append(self._scalar(scope))
        if self.dice.one_in(4):
            source += f" WHERE hashtext({self._scalar(scope)}::text) > 0"
        else:
            source += self._where(scope)
        text = f"SELECT {', '.join(outputs)} FROM {source}"
        total = f"sum(hashtext(ROW({', '.join(outputs)})::text))"
        limit = self.dice.pick([1, 5, 30])
        cursor = [f"DECLARE k CURSOR FOR {text}", "FETCH 3 k", "FETCH ALL k"]
        return self.dice.pick(
            [Case([text])] * 4
            + [
                Case([f"SELECT {total} FROM {source}"]),
                Case([f"WITH w AS MATERIALIZED ({text}) TABLE w"]),
                Case([f"{text} LIMIT {limit}"], [text], 0, limit),
                Case(
                    [f"{text} ORDER BY 1 LIMIT {limit}"], [f"{text} ORDER BY 1"], 1, limit
                ),
                Case(cursor),
            ]
        )

    def _plain(self):
        text, sort_columns = self._select()
        return Case([text], sort_columns=sort_columns)

    def _limited(self):
        text, sort_columns = self._select()
        limit = self.dice.pick([1, 2, 5, 30])
        return Case([f"{text} LIMIT {limit}"], [text], sort_columns, limit)

    def _checksum(self):
        source, scope = self._joined()
        total = self.dice.pick(
            ["count(*)", f"sum(hashtext(ROW({', '.join(self._outputs(scope))})::text))"]
        )
        group = f"{self.dice.pick(scope)}.c"
        return Case([f"SELECT {group}, {total} FROM {source} GROUP BY 1"])

    def _prepared(self):
        self.parameter = "$1"
        text, _ = self._select()
        plans = self.dice.pick(["force_generic_plan", "force_generic_plan", "auto"])
        return Case(
            [
                f"SET LOCAL plan_cache_mode = {plans}; PREPARE p (int) AS {text}",
                "EXECUTE p (1)",
                "EXECUTE p (4)",
            ]
        )

    def _cursor(self):
        text, sort_columns = self._select()
        declare = f"DECLARE k {self.dice.pick(['', 'NO SCROLL '])}CURSOR FOR {text}"
        between = self.dice.pick(
            ["SAVEPOINT s; ROLLBACK TO s", "DELETE FROM t0", "UPDATE t0 SET v = 0"]
        )
        return Case(
            [declare, "FETCH 1 k", between, "FETCH 4 k", "FETCH ALL k"],
            sort_columns=sort_columns,
        )

    def _scroll(self):
        text, _ = self._select()
        rewind = "MOVE ABSOLUTE 0 k; FETCH ALL k"
        again = self.dice.pick([rewind, "FETCH BACKWARD ALL k"])
        return Case([f"DECLARE k SCROLL CURSOR FOR {text}; MOVE 2 k", rewind, again])

    def _recursive(self):
        source, scope = self._from([])
        step = f"SELECT {scope[0]}.c::int, depth + 1 FROM {source}"
        step += f" JOIN r ON {scope[0]}.id = r.n"
        return Case(
            [
                f"WITH RECURSIVE r (n, depth) AS (VALUES (1, 0), (2, 0) UNION {step}"
                " WHERE depth < 4) TABLE r"
            ]
        )

    def _against(self, main, lookup, match, outputs):
        """A join of some type between two relations, called m and l."""
        form = self.dice.pick(
            [
                "SELECT m.id, {3} FROM {0} m JOIN {1} l ON {2}",
                "SELECT m.id, {3} FROM {0} m LEFT JOIN {1} l ON {2}",
                "SELECT m.id FROM {0} m WHERE EXISTS (SELECT FROM {1} l WHERE {2})",
                "SELECT m.id FROM {0} m WHERE NOT EXISTS (SELECT FROM {1} l WHERE {2})",
            ]
        )
        return form.format(main, lookup, match, outputs)

    def _mismatched(self):
        number = self.dice.below(len(PAIRS))
        match = f"{PAIRS[number].key.format(f'l.k{number}')} = m.k{number}"
        match += self.dice.pick(["", "", " AND l.v = m.v", " AND l.v > 0"])
        text = self._against("odd_keys", "{}", match, f"l.id, l.k{number}")
        lookup = self.dice.pick(["odd", "odd", "odd_abroad", "odd_chained", "odd_read"])
        return Case([text.format(lookup)], [text.format("odd_read")], topic=number)

    def _delicate(self):
        """A remote view that a key filter, or a second read, would upset."""
        main = self.dice.pick(self.schema.local_tables)
        match = f"l.{self.dice.pick(['id', 'c'])} = m.{self.dice.pick(['id', 'v'])}"
        text = self._against(main, "{}", match, "l.id, l.v")
        view = self.dice.pick(["numbers", "popped"])
        statements, reference = [text.format(view)], [text.format("queue")]
        return Case(statements, reference, only_once=view == "popped", topic=view)

    def _guarded(self):
        """A division by zero that only rows past a filter may reach."""
        view, table = self.dice.pick(["g0", "g1"]), self.dice.pick(self.schema.tables)
        inline = f"{QUOTIENTS} FROM {table} WHERE nonzero(v / 5)"
        keys = ["l.id = m.id", "l.c = m.c", "l.k = m.id::text", "l.v = m.id"]
        lookup, matches = self.dice.pick(
            [
                (view, keys),
                (f"({inline})", keys),
                (f"({inline} OFFSET 0)", keys),
                (f"{view}_barrier", ["12 / l.v = m.id", "l.c = m.c AND 12 / l.v > 2"]),
                *[(f"{view}_named", ["l.k = m.id::text"])] * 2,
            ]
        )
        text = self._against("t0", lookup, self.dice.pick(matches), "l.id, l.v")
        return Case([text], [text.replace("_named", "")], named="_named" in text)

    def _pruned(self):
        """Only pruning at run time keeps the statement from a shard that fails."""
        bound = self.dice.pick(
            ["same(0)", "(SELECT 2)", "current_date - current_date", "$1"]
        )
        match = f"{self._equality(['m'], ['l'])} AND l.id >= {bound}"
        self.previous = "t2"
        text = self._against(self._name(self.readable), "{}", match, "l.id, l.v")
        prepare = (
            f"SET LOCAL plan_cache_mode = force_generic_plan; PREPARE p (int) AS {text}"
        )
        runs = ([prepare.format(name), "EXECUTE p (1)"] for name in ("shards", "t2"))
        return Case(*runs, settings=["enable_partition_pruning = on"])
