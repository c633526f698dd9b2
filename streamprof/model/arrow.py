"""Columns as Arrow arrays. Importing this loads pyarrow.

They are built from buffers, because `pa.array` gives up the GIL however little it has to do. It also
imports pandas if that is installed, which takes 50 MB.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streamprof.model.columns import Array, contiguous

_type_of = cache(pa.from_numpy_dtype)


def number_array(column: Array, valid: Array | None = None) -> pa.Array:
    data = bitmap(column) if column.dtype.kind == "b" else pa.py_buffer(contiguous(column))
    validity = None if valid is None else bitmap(valid)
    return pa.Array.from_buffers(_type_of(column.dtype), len(column), [validity, data])


def string_array(values: Sequence[str]) -> pa.Array:
    encoded = list(map(str.encode, values))
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def binary_array(values: Sequence[bytes]) -> pa.Array:
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int64, len(values) + 1)
    return pa.Array.from_buffers(
        pa.large_binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )


def text_array(codes: Array, values: Sequence[str]) -> pa.Array:
    dictionary = _only(values[0]) if len(values) == 1 else string_array(values)
    return pa.DictionaryArray.from_arrays(number_array(codes), dictionary, safe=False)


@lru_cache(maxsize=256)
def _only(text: str) -> pa.Array:
    return string_array([text])


def bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
