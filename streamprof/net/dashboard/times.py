"""Times as the page gets them: from the run's origin, since epoch nanoseconds do not fit a JavaScript number."""

from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, structs

from streamprof.model.columns import Array

T = TypeVar("T")

_TIME_FIELDS = frozenset({"start_ns", "end_ns", "max_at_ns", "first_at_ns"})


def from_origin(value: T, origin: int) -> T:
    """Returns a copy of a report's Struct, or of a list of them, in which every time counts from the origin."""
    moved: Any = value
    if isinstance(value, Struct):
        fields = structs.asdict(value).items()
        moved = structs.replace(value, **{name: field_from_origin(name, item, origin) for name, item in fields})
    elif isinstance(value, list):
        moved = [from_origin(item, origin) for item in value]
    result: T = moved
    return result


def field_from_origin(name: str, value: Any, origin: int) -> Any:
    return value - origin if name in _TIME_FIELDS else from_origin(value, origin)


def even_edges(start: int, end: int, count: int) -> Array:
    """Returns the edges that divide a span into this many equal slices."""
    return start + np.linspace(0, max(end - start, 1), count + 1).astype(np.int64)
