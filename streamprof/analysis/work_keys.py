"""Numbers for the different pieces of GPU work that a job repeats, in bounded memory."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from streamprof.analysis.copying import ShallowContainers
from streamprof.analysis.places import Places
from streamprof.analysis.tables import OTHER, is_pageable
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, distinct_examples, looked_up
from streamprof.model.events import Event, Kernel, Memcpy

LARGE_GRID = 256
"""Grids of this many blocks or more all count as this many."""

# Past the first limit new keys have no size, past the second no name, and past the third only a place.
_MAX_SIZED_KEYS, _MAX_KEYS = 20_000, 100_000
_MAX_NAMES = 5_000


class WorkKey(NamedTuple):
    kind: str
    name: str
    place: int
    operator: str
    stage: str
    size: int = 0
    """A kernel's blocks, or a copy's bytes to within 1%."""
    direction: str = ""
    pageable: bool = False


class WorkKeys(ShallowContainers):
    def __init__(self, places: Places) -> None:
        self.all: list[WorkKey] = []
        self.places = places
        self._codes: dict[tuple[object, ...], int] = {}
        self._names: set[str] = set()

    def of(self, batch: Batch[Event]) -> Array:
        """Returns the number of each event's key. The batch must be GPU work."""
        name, operator, stage = map(batch.texts, ("name", "operator", "stage"))
        direction = batch.texts("direction") if batch.type is Memcpy else Texts.repeating("", len(batch))
        size = pageable = direction.codes
        if batch.type is Kernel:
            size = np.minimum(batch["grid_x"].astype(np.int64) * batch["grid_y"] * batch["grid_z"], LARGE_GRID)
        elif batch.type is Memcpy:
            dropped_bits = np.maximum(np.frexp(batch["bytes"])[1] - 8, 0)
            size, pageable = batch["bytes"] >> dropped_bits << dropped_bits, is_pageable(batch).astype(np.int8)
        places = self.places.of(batch)
        columns = [name.codes, places, operator.codes, stage.codes, size, direction.codes, pageable]
        codes, rows = distinct_examples(columns)
        operator, stage = (
            column._replace(values=list(map(self._bounded, column.values))) for column in (operator, stage)
        )
        fields = name.at(rows), places[rows].tolist(), operator.at(rows), stage.at(rows), size[rows].tolist()
        keys = list(zip(repeat(batch.kind), *fields, direction.at(rows), (pageable[rows] > 0).tolist()))
        if None in (known := list(map(self._codes.get, keys))):
            known = list(map(self._code, keys))
        return looked_up(np.array(known, np.int32), codes)

    def _code(self, fields: tuple[object, ...]) -> int:
        if (code := self._codes.get(fields)) is not None:
            return code
        key = WorkKey._make(fields)
        if len(self.all) >= 2 * _MAX_KEYS:
            key = WorkKey(key.kind, OTHER, key.place, OTHER, "")
        elif len(self.all) >= _MAX_SIZED_KEYS:
            key = key._replace(size=0)
            if len(self.all) >= _MAX_KEYS and key not in self._codes:
                key = key._replace(name=OTHER)
        if (code := self._codes.setdefault(key, len(self.all))) == len(self.all):
            self.all.append(key)
        return code

    def _bounded(self, name: str) -> str:
        if len(self._names) < _MAX_NAMES:
            self._names.add(name)
        return name if name in self._names or not name else OTHER
