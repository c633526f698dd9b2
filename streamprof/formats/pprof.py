"""Encodes times by stack as a pprof profile, which is a gzipped `Profile` message of pprof's profile.proto."""

import gzip
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from streamprof.formats.protobuf import nested, number, packed
from streamprof.model.events import Frame, Stack

# The field numbers of each message that is used.
_Profile = IntEnum(
    "_Profile",
    "sample_type sample mapping location function string_table drop_frames keep_frames time_nanos duration_nanos "
    "period_type period comment default_sample_type",
)
_ValueType = IntEnum("_ValueType", "type unit")
_Sample = IntEnum("_Sample", "location_id value")
_Mapping = IntEnum("_Mapping", {"id": 1, "filename": 5, "has_functions": 7, "has_filenames": 8, "has_line_numbers": 9})
_Location = IntEnum("_Location", "id mapping_id address line")
_Line = IntEnum("_Line", "function_id line")
_Function = IntEnum("_Function", "id name system_name filename")

_MAPPING_ID = 1


class _Tables:
    """Numbers strings from 0, which must be the empty one, and functions and frames from 1."""

    def __init__(self) -> None:
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str], int] = {}
        self._locations: dict[Frame, int] = {}

    def string(self, field: int, text: str) -> bytes:
        return number(field, self._strings.setdefault(text, len(self._strings)))

    def location(self, frame: Frame) -> int:
        return self._locations.setdefault(frame, len(self._locations) + 1)

    def encode(self) -> Iterable[bytes]:
        """Call it last."""
        # These flags tell a reader not to look for symbols in any program.
        flags = (_Mapping.has_functions, _Mapping.has_filenames, _Mapping.has_line_numbers)
        mapping = number(_Mapping.id, _MAPPING_ID), self.string(_Mapping.filename, "streamprof")
        yield nested(_Profile.mapping, *mapping, *(number(flag, 1) for flag in flags))
        for frame, id in self._locations.items():
            function = self._functions.setdefault((frame.function, frame.file), len(self._functions) + 1)
            line = nested(_Location.line, number(_Line.function_id, function), number(_Line.line, frame.line))
            yield nested(_Profile.location, number(_Location.id, id), number(_Location.mapping_id, _MAPPING_ID), line)
        for (name, file), id in self._functions.items():
            names = self.string(_Function.name, name), self.string(_Function.filename, file)
            yield nested(_Profile.function, number(_Function.id, id), *names)
        yield from (nested(_Profile.string_table, text.encode(errors="replace")) for text in self._strings)


def encode(times: Mapping[str, Iterable[tuple[Stack, int]]], span: tuple[int, int], comments: Sequence[str]) -> bytes:
    """Returns a profile with a sample type for each key of `times`, whose values are nanoseconds by stack.

    Readers show the first type by default.
    """
    tables = _Tables()

    def value_type(field: int, name: str) -> bytes:
        return nested(field, tables.string(_ValueType.type, name), tables.string(_ValueType.unit, "nanoseconds"))

    first = next(iter(times))
    fields = [value_type(_Profile.sample_type, name) for name in times]
    fields += [value_type(_Profile.period_type, first), number(_Profile.period, 1)]
    fields += [number(_Profile.time_nanos, span[0]), number(_Profile.duration_nanos, span[1] - span[0])]
    fields += [tables.string(_Profile.default_sample_type, first)]
    fields += [tables.string(_Profile.comment, comment) for comment in comments]
    for name, samples in times.items():
        for stack, ns in samples:
            locations = packed(_Sample.location_id, map(tables.location, reversed(stack)))
            fields.append(nested(_Profile.sample, locations, packed(_Sample.value, (ns * (n == name) for n in times))))
    return gzip.compress(b"".join([*fields, *tables.encode()]), mtime=0)
