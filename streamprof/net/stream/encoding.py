"""Encodes batches as messages for a client."""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from streamprof.hub.chunks import Entry
from streamprof.model.batch import Batch, for_json
from streamprof.model.columns import Array
from streamprof.model.events import Event, Loss
from streamprof.model.filters import Filter
from streamprof.model.stacks import NO_STACK
from streamprof.net.stream import frames
from streamprof.net.stream.request import Selection
from streamprof.net.wire import MOST_ROWS, fitted, to_arrow_message

# Many websocket clients refuse a message over 1 MiB unless told otherwise.
MESSAGE_BYTES = 1_000_000

_JSON_ROWS = 1000
# About the size of an event without its stack.
_JSON_EVENT_BYTES = 900
_CACHE_BYTES = 8_000_000


class View(NamedTuple):
    """What a client gets of the events. Clients with the same `key` get the same messages."""

    filter: Filter
    origin_ns: int
    stacks: bool
    key: bytes

    @staticmethod
    def of(selection: Selection, origin_ns: int, *, stacks: bool = True) -> "View":
        fields = [getattr(selection, name) for name in Selection.__struct_fields__]
        return View(selection.filter(), origin_ns, stacks, msgspec.json.encode([origin_ns, stacks, *fields]))


def _json_rows(batch: Batch[Event]) -> int:
    """Returns how many events should fit a JSON message. Each repeats its stack, which may be most of its size."""
    longest = max(map(len, batch.texts("stack").values), default=0) if "stack" in batch.columns else 0
    return max(MESSAGE_BYTES // max(longest + _JSON_EVENT_BYTES, MESSAGE_BYTES // _JSON_ROWS), 1)


def _plain_rows(batch: Batch[Event]) -> int:
    """Returns how many events to try in an uncompressed Arrow message. It has each of their stacks once."""
    stacks = batch.texts("stack").values if "stack" in batch.columns else ()
    return MOST_ROWS if sum(map(len, stacks)) < MESSAGE_BYTES * 3 // 4 else _json_rows(batch)


class Encoder:
    """Encodes in one format, for one thread at a time. It caches its latest messages, so clients share the work."""

    def __init__(self, *, as_json: bool, compress: bool = False) -> None:
        self._as_json, self._compress = as_json, compress
        self._cache: dict[Hashable, bytes] = {}
        self._bytes = 0

    def messages(self, view: View, entry: Entry, after: int, *, share: bool) -> Iterator[bytes]:
        """Yields the messages for an entry's events that are in the view and come after a position.

        `share` is whether there are other clients, for whom the messages are worth caching.
        """
        before, batch = entry
        if not view.stacks and "stack" in batch.columns:
            batch = batch.replace(stack=NO_STACK)
        seqs = before + (np.cumsum(batch["count"]) if batch.type is Loss else np.arange(1, len(batch) + 1))

        @cache
        def shifted() -> Batch[Event]:
            return batch.shifted(-view.origin_ns) if view.origin_ns else batch

        def message(rows: Array) -> bytes:
            if (key := (view.key, seqs[rows[0]], last := int(seqs[rows[-1]]))) in self._cache:
                return self._cache[key]
            data = self._encode(shifted() if len(rows) == len(batch) else shifted().select(rows), last)
            if share:
                self._add_to_cache(key, data)
            return data

        rows = np.flatnonzero(view.filter.mask(batch) & (seqs > after))
        most_rows = _json_rows(batch) if self._as_json else MOST_ROWS if self._compress else _plain_rows(batch)
        return (data for data, _ in fitted(rows, most_rows, MESSAGE_BYTES, message))

    def _encode(self, batch: Batch[Event], seq: int) -> bytes:
        if self._as_json:
            return msgspec.json.encode(frames.Events(seq, for_json(batch)))
        return to_arrow_message(batch, {"seq": str(seq)}, compress=self._compress)

    def _add_to_cache(self, key: Hashable, message: bytes) -> None:
        self._cache[key] = message
        self._bytes += len(message)
        while self._bytes > _CACHE_BYTES:
            self._bytes -= len(self._cache.pop(next(iter(self._cache))))
