"""The layout of a recording: one Arrow table for all kinds of event, null where a kind lacks a column."""

from functools import cache

import pyarrow as pa

from streamprof.model.columns import columns_of
from streamprof.model.events import KINDS

FORMAT_VERSION = 1
VERSION_KEY = b"streamprof.format_version"

TEXT = pa.dictionary(pa.int32(), pa.string())


@cache
def schema() -> pa.Schema:
    types = {"kind": TEXT}
    for kind in KINDS.values():
        for column in columns_of(kind).values():
            arrow_type = TEXT if column.is_text else pa.from_numpy_dtype(column.dtype)
            assert types.setdefault(column.name, arrow_type) == arrow_type, f"{column.name} has two types"
    return pa.schema(types, metadata={VERSION_KEY: str(FORMAT_VERSION)})
