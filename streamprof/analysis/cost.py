"""Estimates how much time tracing has cost a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from streamprof.analysis.intervals import union
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import ApiCall, Event, Trait

# These follow from the ratios in docs/performance.md.
GPU_NS_PER_NODE = 600
"""What tracing a graph's kernel costs the GPU itself."""
_HOST_NS_PER_NODE = 1400
_HOST_NS_PER_LAUNCH = 4000
_MAX_COST_PER_EVENT_NS = 5000


def launch_cost_ns(nodes: Array) -> Array:
    """Estimates how much longer tracing makes some launches take. `nodes` is 0 for those that are not of graphs."""
    costs: Array = _HOST_NS_PER_LAUNCH + _HOST_NS_PER_NODE * nodes
    return costs


def tracing_cost_ns(batches: Iterable[Batch[Event]]) -> int:
    """Estimates, on the high side, how long tracing a short stretch of events delayed the most affected process.

    A delay on the host shows as idle time on the GPU, so that is the measure. It is limited by the number of events,
    since a GPU also idles when there is nothing to do.
    """
    events = Counter[int]()
    work: defaultdict[tuple[int, int], list[Array]] = defaultdict(list)
    for batch in batches:
        if batch.type is ApiCall or batch.has(Trait.GPU_WORK):
            for pid in np.unique(batch["pid"]).tolist():
                own = batch.where((batch["pid"] == pid) & batch.timed)
                events[pid] += len(own)
                for device in () if batch.type is ApiCall else np.unique(own["device"]).tolist():
                    work[pid, device].append(np.stack([own["start_ns"], own["end_ns"]])[:, own["device"] == device])

    def cost(pid: int) -> int:
        most = events[pid] * _MAX_COST_PER_EVENT_NS
        return min(
            max((_delay_ns(np.hstack(times)) for key, times in work.items() if key[0] == pid), default=most), most
        )

    return max(map(cost, events), default=0)


def _delay_ns(times: Array) -> int:
    starts, ends = union(*times)
    return max(int((starts[1:] - ends[:-1]).sum()), times.shape[1] * GPU_NS_PER_NODE)
