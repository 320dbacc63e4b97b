"""Tables with a column of each type whose order is sent, and values for those columns.

`events` is foreign, and `marks` is a small local table with the same columns.  A round's
times lie around one change of the clocks, and far from today, so that no answer depends
on when it is asked for.
"""

from datetime import datetime, timedelta

from .remote import foreign_table

TIMES = {"d": "date", "ts": "timestamp", "tz": "timestamptz"}
NUMBERS = {"s": "smallint", "big": "bigint", "n": "numeric", "f": "float8", "r": "float4"}
TYPES = TIMES | NUMBERS | {"t": "time", "u": "uuid"}
COMPARABLE = [list(TIMES)] * 5 + [list(NUMBERS)] * 2 + [["s", "big"], ["t"], ["u"]]

CHANGES = [  # of a zone's clocks, or else of the way in which a time is converted
    ("America/New_York", datetime(2024, 3, 10, 2)),
    ("America/New_York", datetime(2024, 11, 3, 1)),
    ("America/Sao_Paulo", datetime(2018, 11, 4)),  # a day has no midnight
    ("America/Havana", datetime(2020, 11, 1)),  # a day has two
    ("America/St_Johns", datetime(2006, 10, 29)),  # the date goes back
    ("Pacific/Apia", datetime(2011, 12, 30)),  # a day is left out
    ("Australia/Lord_Howe", datetime(2024, 4, 7, 2)),
    ("Asia/Kathmandu", datetime(2000, 1, 1)),
    ("America/Juneau", datetime(1867, 10, 19)),  # a day comes twice
    ("Europe/Amsterdam", datetime(2, 1, 1)),
    ("EST+5", datetime(9998, 12, 31)),
]
ODD = {
    "date": ["infinity", "-infinity", "0044-03-15 BC", "5000000-01-01"],
    "timestamp": ["infinity", "-infinity", "0044-03-15 BC", "294000-01-01"],
    "timestamptz": ["infinity", "-infinity", "0044-03-15 BC", "294000-01-01"],
    "smallint": ["32767", "-32768"],
    "bigint": [str(2**63 - 1), str(-(2**63)), "32768", str(2**53 + 1)],
    "numeric": ["NaN", "Infinity", "-Infinity", "0.1", "2.50"],
    "float8": ["NaN", "Infinity", "-Infinity", "0.1", "-0", "2.5"],
    "float4": ["NaN", "Infinity", "-Infinity", "0.1", "-0", "2.5"],
    "time": ["24:00", "00:00"],
    "uuid": ["f" * 32, "8" + "0" * 31],
}
HALF_HOURS = sorted(range(-60, 61), key=abs)
INDEXES = ["id", "c", "c, id", "c, tz", "c, d", *TYPES]


class Events:
    """Those tables for one round.  `pick` is whatever chooses from a list."""

    def __init__(self, random, rows, kind):
        self.zone, self.change = random.choice(CHANGES)
        columns = "id int NOT NULL, c int, v int, "
        columns += ", ".join(f"{name} {type}" for name, type in TYPES.items())
        self.script = [f"SET timezone = '{self.zone}'"]
        self._heap("marks", columns, self._rows(random, random.choice([3, 8, 30])))
        self._heap("events_remote", columns, self._rows(random, rows))
        self.script += [
            f"CREATE INDEX ON events_remote ({index})"
            for index in INDEXES
            if random.random() < 0.6
        ]
        options = ", use_remote_estimate 'true'" * (kind == "estimate")
        self.script += [
            foreign_table("events", columns, "loopback0", "events_remote", options),
            "ANALYZE marks, events_remote" + ", events" * (kind == "analyzed"),
        ]

    def _heap(self, name, columns, rows):
        self.script += [
            f"CREATE TABLE {name} ({columns}) WITH (autovacuum_enabled = off)",
            f"INSERT INTO {name} VALUES {', '.join(rows)}",
        ]

    def _rows(self, random, count):
        for row in range(count):
            keys = [random.choice(["NULL", *range(most)]) for most in (20, 8)]
            values = [self.value(type, random.choice) for type in TYPES.values()]
            yield f"({', '.join(map(str, [row, *keys, *values]))})"

    def value(self, type, pick):
        """A constant of one of the TYPES."""
        rare = pick([None] * 18 + ["odd", "null"])
        if rare == "null":
            return f"NULL::{type}"
        return f"'{pick(ODD[type]) if rare else self._usual(type, pick)}'::{type}"

    def _usual(self, type, pick):
        step = pick(pick([HALF_HOURS[:9], HALF_HOURS]))
        if type == "uuid":
            return f"{step % 256:02x}" * 16
        if type in NUMBERS.values():
            return step
        if type == "date":
            return (self.change + timedelta(hours=step)).date()
        time = self.change + timedelta(
            minutes=30 * step, microseconds=pick([0, 0, 1, -1])
        )
        if type == "timestamptz":  # a time that comes twice has no other name
            return f"{time}{pick(['', '', '+00', '-04'])}"
        return time.time() if type == "time" else time
