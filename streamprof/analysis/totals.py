"""The figures to which each event adds by itself, whatever the other events are."""

from collections import Counter

import numpy as np

from streamprof.analysis.key_totals import KeyTotals
from streamprof.analysis.places import Places
from streamprof.analysis.stats import Cut, cut_to_span
from streamprof.analysis.tables import Tables
from streamprof.model import stacks
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import Event, HostSample

_KINDS_ALWAYS_LISTED = ("kernel", "memcpy", "memset", "api")


class EventTotals:
    """Takes timed events. Those of two sets of events add up, if their keys and places are numbered alike."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(_KINDS_ALWAYS_LISTED, 0))
        self.total_ns = Counter(dict.fromkeys(_KINDS_ALWAYS_LISTED, 0))
        self.extent: tuple[int, int] | None = None
        self.tables = Tables()
        self.work = KeyTotals(1)
        """A count and a total time for each key of GPU work."""
        self.fetching = Counter[int]()
        """The time that DataLoader workers spent on loading data, by place."""

    def add(self, batch: Batch[Event], cut: Cut | None = None, keys: Array | None = None) -> None:
        """GPU work must come with its keys."""
        self.count(batch, cut)
        self.tables.add(batch, cut)
        if keys is not None:
            spent = cut.ends - cut.starts if cut else batch.duration_ns
            self.work.add(keys, spent, counted=cut.counted if cut else None)

    def count(self, batch: Batch[Event], cut: Cut | None = None) -> None:
        """Adds events to the counts and the total times alone."""
        self.counts[batch.kind] += int(cut.counted.sum()) if cut else len(batch)
        self.total_ns[batch.kind] += int((cut.ends - cut.starts if cut else batch.duration_ns).sum())
        # Threads are sampled until the process exits, however long that is after its last use of CUDA.
        if batch.type is not HostSample and (own := batch.span()):
            self.extent = around(self.extent, own)

    def add_fetching(self, samples: Batch[Event], places: Places, span: tuple[int, int] | None = None) -> None:
        if (in_worker := samples["worker"] >= 0).any():
            samples = samples.where(in_worker & samples.texts("stack").test(stacks.is_loading_data))
            samples, cut = cut_to_span(samples, *(span or (0, np.iinfo(np.int64).max)))
            if len(samples):
                for place, length in zip(places.of(samples).tolist(), (cut.ends - cut.starts).tolist(), strict=True):
                    self.fetching[place] += length

    def update(self, later: "EventTotals") -> None:
        """Adds the totals of other events, which no span has cut."""
        self.counts.update(later.counts)
        self.total_ns.update(later.total_ns)
        self.extent = around(self.extent, later.extent) if later.extent else self.extent
        self.tables.update(later.tables)
        self.work.update(later.work)
        self.fetching.update(later.fetching)


def around(span: tuple[int, int] | None, other: tuple[int, int]) -> tuple[int, int]:
    return (min(span[0], other[0]), max(span[1], other[1])) if span else other
