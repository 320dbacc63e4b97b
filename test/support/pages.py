"""Runs the SQL examples of a page of the manual.

A page's ```sql blocks run from top to bottom in one psql session, in a new database on a
server that preloads the library.  So a page creates what it uses.  Set-up that would
distract a reader goes in a comment that starts with the line "<!-- setup".  There and in
the examples, :'HOST', :'PORT', :'DBNAME' and :'USER' lead back to the same database.  A
statement that is meant to fail ends with "-- ERROR: " and the start of the message.
"""

import re
import subprocess

from harness.process import ROOT

BLOCK = re.compile(r"^ *(?:```sql|<!-- setup)\n(.*?)^ *(?:```|-->)$", re.M | re.S)
PAGES = {
    page.name: blocks
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    if (blocks := BLOCK.findall(page.read_text()))
}


def run_examples(server, script):
    """Returns what psql printed, unaligned."""
    done = subprocess.run(
        [server.installation.program("psql"), "-XqAt"],
        input=script,
        env=server.client_environment(),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    expected = re.findall(r"-- ERROR: +(.*\S)", script)
    raised = re.findall(r"(?:ERROR|FATAL|error): +(.*)", done.stderr)
    assert done.returncode == 0 and len(raised) == len(expected), done.stderr
    assert [error[: len(start)] for error, start in zip(raised, expected)] == expected
    return done.stdout
