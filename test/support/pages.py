"""Runs the SQL examples of a page of the manual.

A page's ```sql blocks run from top to bottom in one psql session, in a new database on a
server that preloads the library.  So a page creates what it uses.  Set-up that would
distract a reader goes in a comment that starts with the line "<!-- setup".  There and in
the examples, :'HOST', :'PORT', :'DBNAME' and :'USER' lead back to the same database.  A
statement that is meant to fail ends with "-- ERROR: " and the start of the message.

A ```text block right after a ```sql block is a run of the lines that psql prints for it,
notices included.  Spacing and sizes in kB may differ, but zero is kept apart from other
sizes.  "..." stands for any lines if it is alone on a line, and otherwise for any text.
"""

import re
import subprocess

from harness.process import ROOT

BLOCK = re.compile(
    r"^ *(?:```sql|<!-- setup)\n(.*?)^ *(?:```|-->)$(?:\s*```text\n(.*?)^ *```$)?",
    re.M | re.S,
)
FILES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
EXAMPLES = {
    page.name: examples for page in FILES if (examples := BLOCK.findall(page.read_text()))
}
PAGES = {name: [sql for sql, _ in examples] for name, examples in EXAMPLES.items()}
ROW_COUNT = re.compile(r"^ *\(\d+ rows?\)$", re.M)
END_OF_EXAMPLE = "end-of-example"

# What depends on the widths of columns, the machine or the version of PostgreSQL.
VARYING = [
    (r"^[-+ ]*$|^ *QUERY PLAN *$", ""),
    (r"\b[1-9]\d* ?kB", "some kB"),
    (r"(rows=\d+)\.00\b", r"\1"),
    (r"^ *(Buffers:|Planning:|Index Searches:).*", ""),
]


def run_psql(server, script, *options, stderr=subprocess.PIPE):
    done = subprocess.run(
        [server.installation.program("psql"), "-Xq", *options],
        input=script,
        env=server.client_environment(),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )
    messages = done.stdout if done.stderr is None else done.stderr
    expected = re.findall(r"-- ERROR: +(.*\S)", script)
    raised = re.findall(r"(?:ERROR|FATAL|error): +(.*)", messages)
    assert done.returncode == 0 and len(raised) == len(expected), messages
    assert [error[: len(start)] for error, start in zip(raised, expected)] == expected
    return done.stdout


def run_examples(server, script):
    """Returns what psql printed, unaligned."""
    return run_psql(server, script, "-At")


def steady_lines(text):
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text, flags=re.M)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def is_excerpt(shown, printed):
    if not ROW_COUNT.search(shown):
        printed = ROW_COUNT.sub("", printed)
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in steady_lines(shown)
    )
    return bool(re.search("^" + pattern, "\n".join([*steady_lines(printed), ""]), re.M))


def check_examples(server, examples):
    """Runs pairs of SQL and the output that a page shows for it, which may be empty."""
    script = "".join(f"{sql}\\echo {END_OF_EXAMPLE}\n" for sql, _ in examples)
    outputs = run_psql(server, script, stderr=subprocess.STDOUT).split(END_OF_EXAMPLE)
    wrong = [
        f"{sql}\nis shown with\n{shown}\nbut prints\n{printed}"
        for (sql, shown), printed in zip(examples, outputs[:-1], strict=True)
        if not is_excerpt(shown, printed)
    ]
    assert not wrong, "\n".join(wrong)
