"""A real recording, repeated end to end to any length."""

import itertools
from pathlib import Path

from streamprof.formats.files import Files
from streamprof.model.batch import merge_by_kind

DECODE = Path(__file__).parent.parent / "data/decode.arrows"


def steady_state():
    """The batches of the recording's repeating steps, and their span."""
    files = Files([str(DECODE)])
    batches = merge_by_kind(filter(None, files))
    files.close()
    start, end = next(batch for batch in batches if batch.kind == "range").span()
    inside = (batch.select((batch["start_ns"] >= start) & (batch["end_ns"] <= end)) for batch in batches)
    return [batch for batch in inside if len(batch)], start, end


def repeated(events):
    """Lists of batches, about a tenth of a second's worth each, until there have been this many events."""
    batches, start, end = steady_state()
    step = (end - start) // 12 + 1
    slices = [[b.select((b["start_ns"] - start) // step == number) for b in batches] for number in range(12)]
    for turn in itertools.count():
        shift = turn * (end - start)
        for parts in slices:
            yield [part.shifted(shift) for part in parts if len(part)]
            if (events := events - sum(map(len, parts))) <= 0:
                return
