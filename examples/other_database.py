"""Applies an event once in a database that is not the service's. docs/processors.md has the same for Django."""

import os
import sqlite3
from contextlib import closing

from receiver import on

TABLES = "CREATE TABLE applied (source text, id text, PRIMARY KEY (source, id)); CREATE TABLE stars (login text)"


@on("github", "star")
def count_star(event, db):
    # The mark and the work commit together there, so a retry finds the mark and does nothing.
    with closing(sqlite3.connect(os.environ["OTHER_DATABASE"])) as other, other:
        if other.execute("INSERT OR IGNORE INTO applied VALUES (?, ?)", (event.provider, event.id)).rowcount:
            other.execute("INSERT INTO stars VALUES (?)", (event.payload["sender"]["login"],))
