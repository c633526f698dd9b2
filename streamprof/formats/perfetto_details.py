"""The names and details of a Perfetto trace's slices. Every string is written once, and then referred to by number."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import msgspec
import numpy as np

from streamprof.formats.perfetto_fields import DebugAnnotation, InternedData, InternedString, TrackEvent
from streamprof.formats.protobuf import nested, number
from streamprof.formats.protobuf_columns import each_nested, each_number
from streamprof.formats.rows import Piece, distinct, each_text, only, pick
from streamprof.model import stacks
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Field, fields_of
from streamprof.model.events import ApiCall, Event, GraphNode, Step, Trait

_MAX_INTERNED_STRINGS = 100_000
_MAX_INTERNED_CHARACTERS = 64_000_000

# A slice, its track or the arrow from its launch already shows these fields.
_SHOWN = ("name", "start_ns", "end_ns", "pid", "raw_name")
_SHOWN_FOR_WORK = ("device", "stream", "launch_ns")
# Each detail takes eight bytes of every slice. So calls and GPU work have one, "details", for all of these fields.
_COMBINED = frozenset(
    "gpu device stream context tid graph_id graph_node_id grid block registers static_shared_bytes "  # noqa: SIM905
    "dynamic_shared_bytes direction src_memory dst_memory src_device dst_device memory domain group kernel "
    "phase".split()
)


def _stack_lines(text: str) -> str:
    return "\n".join(f"{frame.file}:{frame.line} in {frame.function}" for frame in stacks.decode(text))


def _node_lines(text: str) -> str:
    nodes = msgspec.json.decode(text, type=tuple[GraphNode, ...])
    return "\n".join(f"{node.count} x {node.name}" + (f" at {node.site}" if node.site else "") for node in nodes)


_READABLE: dict[str, Callable[[str], str]] = {"stack": _stack_lines, "nodes": _node_lines}


class Details:
    """Numbers the strings that packets refer to. Write `take_definitions` before the packets that use them."""

    def __init__(self) -> None:
        self._ids: dict[int, dict[str, int]] = {}
        self._annotations: dict[str, dict[Hashable, bytes]] = {}
        self._strings = self._characters = 0
        self._definitions: list[bytes] = []

    @property
    def full(self) -> bool:
        return self._strings >= _MAX_INTERNED_STRINGS or self._characters >= _MAX_INTERNED_CHARACTERS

    def take_definitions(self) -> list[bytes]:
        """Returns a field of `InternedData` for each string that is new since the last call."""
        new, self._definitions = self._definitions, []
        return new

    def of(self, batch: Batch[Event]) -> Iterator[Piece]:
        """Yields the fields of `TrackEvent` that give each event's category, name and details."""
        yield number(TrackEvent.category_iids, self._id_of(InternedData.event_categories, batch.kind))
        names = batch.texts("name")
        if batch.type is Step:
            names = Texts.from_numbers(batch["number"], "step {}".format)
        ids = (self._id_of(InternedData.event_names, name or batch.kind) for name in names.values)
        yield pick([number(TrackEvent.name_iid, iid) for iid in ids], names.codes)

        is_work = batch.has(Trait.GPU_WORK)
        shown = _SHOWN + _SHOWN_FOR_WORK if is_work else _SHOWN
        fields = [field for field in fields_of(batch.type) if field.name not in shown]
        combined = [field for field in fields if field.name in _COMBINED] if is_work or batch.type is ApiCall else []
        yield from (self._column(batch, field) for field in fields if field not in combined)
        if combined:
            yield self._combined(batch, "details", combined)

    def _column(self, batch: Batch[Event], field: Field) -> Piece:
        if field.form in ("text", "json"):
            (default,) = field.cells(field.default)
            return each_text(
                batch.texts(field.name), lambda text: b"" if text == default else self._text(field.name, text)
            )
        if field.form == "dim3":
            return self._combined(batch, field.name, [field])
        if not (given := batch[field.name] != field.default).any():
            return b""
        if field.type is float:
            values, codes = np.unique(batch[field.name], return_inverse=True)
            return only(given, pick([self._text(field.name, repr(value)) for value in values.tolist()], codes))
        value = each_number(DebugAnnotation.int_value, batch[field.name])
        return only(given, *each_nested(TrackEvent.debug_annotations, self._name(field.name), *value))

    def _combined(self, batch: Batch[Event], name: str, fields: list[Field]) -> Piece:
        """Returns one detail that has a line for each of the fields."""
        codes, rows = distinct(batch, [column for field in fields for column in field.column_names])
        known = self._annotations.setdefault(f"{batch.kind} {name}", {})

        def annotation(row: dict[str, Any]) -> bytes:
            if (key := tuple(row.values())) not in known:
                cells = ((field, tuple(map(row.get, field.column_names))) for field in fields)
                given = [(field.name, values) for field, values in cells if values != field.cells(field.default)]
                text = "\n".join(f"{title}: {', '.join(map(str, values))}" for title, values in given)
                known[key] = self._text(name, text) if text else b""
            return known[key]

        return pick(list(map(annotation, rows)), codes)

    def _text(self, name: str, text: str) -> bytes:
        known = self._annotations.setdefault(name, {})
        if text not in known:
            iid = self._id_of(InternedData.debug_annotation_string_values, _READABLE.get(name, str)(text))
            value = number(DebugAnnotation.string_value_iid, iid)
            known[text] = nested(TrackEvent.debug_annotations, self._name(name), value)
        return known[text]

    def _name(self, name: str) -> bytes:
        return number(DebugAnnotation.name_iid, self._id_of(InternedData.debug_annotation_names, name))

    def _id_of(self, table: int, text: str) -> int:
        """`table` is a field of `InternedData`. The entries of all its tables have the field numbers of a string."""
        ids = self._ids.setdefault(table, {})
        if (iid := ids.get(text)) is None:
            iid = ids[text] = len(ids) + 1
            self._strings += 1
            self._characters += len(text)
            self._definitions.append(nested(table, number(InternedString.iid, iid), nested(InternedString.str, text)))
        return iid
