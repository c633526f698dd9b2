"""Turns the stack ids in one process's records into the columns of events. No I/O."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

import anyio
import msgspec
import numpy as np

from streamprof.collector.messages import Table
from streamprof.model import stacks
from streamprof.model.batch import Texts
from streamprof.model.columns import Array, distinct_rows, intern, looked_up
from streamprof.model.events import Frame, Stack

# In the order of `Stage` in native/attribution/pytorch.h.
_STAGES = ("", "forward", "backward", "optimizer")

_ANYIO = os.path.join(os.path.dirname(anyio.__file__), "")
_STREAMPROF = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")

_decode_frames = msgspec.json.Decoder(list[tuple[str, int, str]]).decode


@dataclass(frozen=True, slots=True)
class _KnownStack:
    located: stacks.Located
    innermost_function: str
    is_streamprofs: bool
    reasons: dict[str, str] = field(default_factory=dict)

    def reason(self, state: str) -> str:
        if state not in self.reasons:
            self.reasons[state] = stacks.reason_of(stacks.decode(self.located.text), state)
        return self.reasons[state]


class StackTable:
    """The reader's copy of the collector's stack table, which the collector keeps bounded.

    An id that is not in it stands for no stack. All batches share its strings.
    """

    def __init__(self) -> None:
        self._stacks: dict[int, _KnownStack] = {}
        self._no_stack = _KnownStack(stacks.locate(()), "", False)

    def define(self, table: Table) -> None:
        for row in table.rows():
            stack = tuple(Frame(*frame) for frame in _decode_frames(row["frames"]))
            self._stacks[row["id"]] = _KnownStack(stacks.locate(stack), stack[-1].function, _is_streamprofs(stack))

    def remove(self, table: Table) -> None:
        for row in table.rows():
            self._stacks.pop(row["id"], None)

    def origin_columns(self, stack: Array, stage: Array) -> dict[str, Texts]:
        """Returns the `stack`, `site` and `stage` of GPU work or calls."""
        codes, rows = distinct_rows([stack, stage])
        known = [self._find(id) for id, _ in rows]
        stages = (_STAGES[reported] or one.located.stage for one, (_, reported) in zip(known, rows, strict=True))
        return _location_columns(codes, known) | {"stage": _column(codes, stages)}

    def sample_columns(self, stack: Array, gil_stack: Array, state: Texts) -> dict[str, Texts]:
        """Returns the text columns of host samples."""
        codes, rows = distinct_rows([stack, gil_stack, state.codes])
        known = [self._find(id) for id, _, _ in rows]
        reasons = (one.reason(state.values[code]) for one, (_, _, code) in zip(known, rows, strict=True))
        return _location_columns(codes, known) | {
            "name": _column(codes, (one.innermost_function for one in known)),
            "reason": _column(codes, reasons),
            "gil_site": _column(codes, (self._find(holder).located.site for _, holder, _ in rows)),
        }

    def site_of(self, id: int) -> str:
        return self._find(id).located.site

    def is_programs(self, samples: Table) -> Array:
        """Returns a mask that leaves out the samples of streamprof's own threads, if it runs in the traced process."""
        codes, rows = distinct_rows([np.asarray(samples.columns["stack"])])
        return looked_up(np.array([not self._find(id).is_streamprofs for (id,) in rows]), codes)

    def _find(self, id: int) -> _KnownStack:
        return self._stacks.get(id, self._no_stack)


def _is_streamprofs(stack: Stack) -> bool:
    """Whether this is a thread of anyio's, as all of streamprof's are, that is idle or running streamprof's code."""
    files = [frame.file for frame in stack]
    if any(stacks.owner_of(file) == stacks.Owner.USER and not file.startswith(_STREAMPROF) for file in files):
        return False
    callers = takewhile(lambda file: not file.startswith(_STREAMPROF), files)
    libraries = [file for file in callers if "-packages/" in file]
    return bool(libraries) and all(file.startswith(_ANYIO) for file in libraries)


def _location_columns(codes: Array, known: list[_KnownStack]) -> dict[str, Texts]:
    return {
        "stack": _column(codes, (one.located.text for one in known)),
        "site": _column(codes, (one.located.site for one in known)),
    }


def _column(codes: Array, values: Iterable[str]) -> Texts:
    table: dict[str, int] = {}
    return Texts(looked_up(intern(table, values), codes), list(table))
