"""Encodes batches of events as the messages of a recording."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np

from streamprof.formats.layout import TEXT, schema
from streamprof.formats.recording import messages
from streamprof.formats.recording.messages import Body, Dictionary
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, columns_of, constant, intern, joined, looked_up, text_bytes
from streamprof.model.events import KINDS, Event

# A column's dictionary is written as deltas, so a name is stored once. pyarrow copies the dictionary at each delta, so
# it starts afresh when it grows past this size, unless most of it is still in use.
_DICTIONARY_BYTES = 4 << 20

_BYTE, _CODE, _FLAG = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(bool)


@cache
def _dtypes() -> dict[str, np.dtype]:
    known = {name: column.dtype for kind in KINDS.values() for name, column in columns_of(kind).items()}
    return {name: known.get(name, _CODE) for name in schema().names}


class _Dictionary:
    def __init__(self, id: int) -> None:
        self._id = id
        self._codes: dict[str, int] = {}
        self._bytes = 0
        self._written: int | None = None
        """How many of its strings the file has, or None if the next message must replace the file's dictionary."""

    def encode(self, parts: Sequence[Texts | None]) -> list[Array | None]:
        if self._bytes > _DICTIONARY_BYTES:
            used = sum(text_bytes(part.values) for part in parts if part is not None)
            if self._bytes > _DICTIONARY_BYTES + 2 * used > _DICTIONARY_BYTES:
                self._codes, self._bytes, self._written = {}, 0, None
        return [None if part is None else looked_up(intern(self._codes, part.values), part.codes) for part in parts]

    def changes(self) -> Iterator[tuple[Dictionary, bytes]]:
        if (written := self._written) != len(self._codes):
            new = list(islice(reversed(self._codes), len(self._codes) - (written or 0)))[::-1]
            self._bytes, self._written = self._bytes + text_bytes(new), len(self._codes)
            change = Dictionary(self._id, is_delta=bool(written))
            yield change, messages.dictionary_batch(self._id, new, is_delta=change.is_delta)


class Encoder:
    """Encodes the stored batches of one file. Write `dictionaries` after the schema, and before each batch."""

    def __init__(self) -> None:
        names = [field.name for field in schema() if field.type == TEXT]
        self._dictionaries = {name: _Dictionary(id) for id, name in enumerate(names)}

    def dictionaries(self) -> list[tuple[Dictionary, bytes]]:
        """Returns the messages that bring the file's dictionaries up to date."""
        return [change for dictionary in self._dictionaries.values() for change in dictionary.changes()]

    def stored_batch(self, batches: Sequence[Batch[Event]]) -> bytes:
        """The batches must not be empty."""
        body, null_counts, lengths = Body(), [], list(map(len, batches))
        rows = sum(lengths)
        no_bits = constant(0, _BYTE, (rows + 7) // 8)
        for name, dtype in _dtypes().items():
            parts = self._parts(name, batches)
            present = [part is not None for part in parts]
            null_counts.append(sum(length for length, has in zip(lengths, present, strict=True) if not has))
            if not any(present):
                body.add(no_bits)
                body.add(no_bits if dtype == _FLAG else constant(0, dtype, rows))
                continue
            body.add(b"" if all(present) else np.packbits(np.repeat(present, lengths), bitorder="little"))
            filled = [constant(0, dtype, n) if part is None else part for part, n in zip(parts, lengths, strict=True)]
            values = filled[0] if len(filled) == 1 else joined(filled)
            body.add(np.packbits(values, bitorder="little") if dtype == _FLAG else values)
        return messages.record_batch(rows, null_counts, body)

    def _parts(self, name: str, batches: Sequence[Batch[Event]]) -> list[Array | None]:
        """Returns each batch's column, with strings as codes, or None if its kind has no such column."""
        if name == "kind":
            return self._dictionaries[name].encode([Texts.repeating(batch.kind, len(batch)) for batch in batches])
        if dictionary := self._dictionaries.get(name):
            return dictionary.encode([b.texts(name) if name in columns_of(b.type) else None for b in batches])
        return [batch[name] if name in columns_of(batch.type) else None for batch in batches]
