"""Reads columns from an SQLite file, a chunk of rows at a time, without writing to the file or beside it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from streamprof.model.batch import Texts
from streamprof.model.columns import Array, intern

CHUNK_ROWS = 65_536


class Text(NamedTuple):
    """Asks `Database.read` for a column of text. NULL is read as "", and so is a column that the table lacks."""

    column: str


class MissingColumn(sqlite3.DatabaseError):
    """A table lacks a column that its rows make no sense without."""


class Database:
    """Its methods raise `sqlite3.Error` if the file is damaged."""

    def __init__(self, path: str) -> None:
        # With only `mode=ro`, SQLite would still take locks, and make files beside a database that has a log.
        uri = f"file://{quote(os.fsencode(os.path.abspath(path)))}?mode=ro&immutable=1"
        self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._connection.text_factory = bytes

    def close(self) -> None:
        self._connection.close()

    def columns(self, table: str) -> set[str]:
        """Returns a table's columns, or none if it is absent. A view counts as absent, since it could run any query."""
        query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        if not self._connection.execute(query, [table]).fetchone():
            return set()
        return {row[1].decode(errors="replace") for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def estimate_rows(self, table: str) -> int:
        query = f"SELECT ifnull(max(rowid), 0) FROM {table}"
        return int(self._connection.execute(query).fetchone()[0]) if self.columns(table) else 0

    def read(self, table: str, /, where: str = "1", **wanted: int | Text | None) -> Iterator[dict[str, Any]]:
        """Yields chunks of a table's rows, as an array of integers or a `Texts` for each wanted column.

        Each keyword names a column. Its value is the number that stands in for NULL, and for the whole column if the
        table lacks it, or else None if the table must have it. An absent table has no rows.
        """
        if not (present := self.columns(table)):
            return
        if missing := [name for name, default in wanted.items() if default is None and name not in present]:
            raise MissingColumn(f"its table {table} has no column {missing[0]}")
        sources = {name: how.column if isinstance(how, Text) else name for name, how in wanted.items()}
        names = [name for name in wanted if sources[name] in present]
        # Python releases the GIL for each row, and is slow to get it back among busy threads. So SQLite joins each
        # column of a chunk into one string, and the whole chunk is one row.
        joined = "".join(f", group_concat({_expression(sources[name], wanted[name])})" for name in names)
        listed = "".join(f', "{sources[name]}"' for name in names)
        rows = f"SELECT rowid AS position{listed} FROM {table} WHERE rowid > ? AND ({where}) ORDER BY rowid LIMIT ?"
        query, last, count = f"SELECT count(*), max(position){joined} FROM ({rows})", -(2**63), CHUNK_ROWS
        while count == CHUNK_ROWS and (found := self._connection.execute(query, [last, CHUNK_ROWS]).fetchone())[0]:
            if found[1] <= last:
                raise sqlite3.DatabaseError(f"the rows of its table {table} are out of order")
            count, last, *values = found
            given = dict(zip(names, values, strict=True))
            yield {name: _column(given.get(name), how, count) for name, how in wanted.items()}

    def rows(self, table: str, /, where: str = "1", **wanted: int | Text | None) -> Iterator[tuple[Any, ...]]:
        """Like `read`, but yields a tuple for each row. It is for small tables."""
        for chunk in self.read(table, where, **wanted):
            columns = (data.decoded() if isinstance(data, Texts) else data for data in chunk.values())
            yield from zip(*(column.tolist() for column in columns), strict=True)

    def strings(self, ids: Array) -> Texts:
        """Returns the strings that have these ids. No other is read, since they include the job's environment."""
        distinct, codes = np.unique(ids, return_inverse=True)
        wanted = f"id IN ({','.join(map(str, distinct.tolist()))})"
        found: Mapping[int, str] = dict(self.rows("StringIds", wanted, id=None, text=Text("value")))
        table: dict[str, int] = {}
        return Texts(intern(table, (found.get(id, "") for id in distinct.tolist()))[codes], list(table))


def _expression(column: str, how: int | Text | None) -> str:
    if isinstance(how, Text):
        return f"""'x' || hex("{column}")"""
    return f'ifnull(CAST("{column}" AS INTEGER), {how or 0})'


def _column(joined: bytes | None, how: int | Text | None, count: int) -> Array | Texts:
    if not isinstance(how, Text):
        return np.full(count, how, np.int64) if joined is None else np.fromstring(joined, np.int64, sep=",")
    if joined is None:
        return Texts.repeating("", count)
    table: dict[str, int] = {}
    encoded = Texts(intern(table, joined.decode().split(",")), list(table))
    return encoded.map(lambda text: bytes.fromhex(text[1:]).decode(errors="replace"))
