"""Counts the keys that remote sessions were sent, from the statements that they logged.

Every constant and parameter of a statement that reads is taken for a key, and an array
for as many as it has elements.  Alternatives add up: the arms of an OR or a UNION, and
the items of IN, ARRAY and VALUES.  Anything else describes the same keys, and counts as
its longest part: the columns of a composite key, or the two ends of a range.
"""

import re
from dataclasses import dataclass

# The log indents the further lines of an entry.
ENTRY = re.compile(
    r"\] LOG:  (?:statement|execute [^:\n]*): (.*(?:\n\t.*)*)"
    r"(?:\n.*\] DETAIL:  [Pp]arameters: (.*(?:\n\t.*)*))?"
)
READS = re.compile(r"(?:^|;)[\s(]*(?:DECLARE|SELECT|WITH|COPY)\b", re.I)
STRING = r"'[^']*(?:''[^']*)*'"
PARAMETER = re.compile(rf"(\$\d+) = ({STRING}|NULL)")
TOKEN = re.compile(rf"""{STRING}|"[^"]*"|[$\w.]+|[][(),;]""")
QUOTED_ELEMENT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"', re.S)


def keys_in_value(literal):
    if not literal.startswith("'{"):
        return 1
    return 0 if literal == "'{}'" else QUOTED_ELEMENT.sub("", literal).count(",") + 1


@dataclass
class Brackets:
    """The keys so far between a pair of brackets."""

    is_list: bool = False  # its commas part alternatives
    earlier: int = 0  # in the alternatives before this one
    current: int = 0

    def add(self, keys):
        self.current = max(self.current, keys)

    def next_alternative(self):
        self.earlier, self.current = self.keys, 0

    @property
    def keys(self):
        return self.earlier + self.current


def keys_in_statement(sql, parameters=""):
    """A parameter travels once, however often the statement names it."""
    values = dict(PARAMETER.findall(parameters))
    stack, previous = [Brackets()], ""
    for token in TOKEN.findall(sql):
        inner, word = stack[-1], token[:7].upper()
        if word in ("(", "["):
            stack.append(Brackets(is_list=previous in ("IN", "ARRAY")))
        elif word in (")", "]") and len(stack) > 1:
            stack.pop()
            stack[-1].add(inner.keys)
        elif word in ("OR", "UNION", ";") or word == "," and inner.is_list:
            inner.next_alternative()
        elif word in ("VALUES", "SELECT"):
            inner.is_list = word == "VALUES"
        elif token in values:
            inner.add(keys_in_value(values.pop(token)))
        elif token[0] == "'" or token[0].isdigit():
            inner.add(keys_in_value(token))
        previous = word
    return stack[0].keys


def keys_in_log(text):
    entries = ENTRY.findall(text)
    return sum(keys_in_statement(*entry) for entry in entries if READS.search(entry[0]))
