"""The overview: how busy the GPUs were over the whole run."""

from weakref import WeakKeyDictionary

import numpy as np

from streamprof.analysis.devices import Devices
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.preview import Preview, Whole
from streamprof.net.dashboard.questions import BlindSpots, Width
from streamprof.net.dashboard.times import even_edges
from streamprof.timeline.leaf import enclosing

_MAX_GPUS = 64

# All the pages of a feed share one.
_previews: WeakKeyDictionary[Feed, Preview] = WeakKeyDictionary()


class Overview(BlindSpots):
    """For each equal slice of the run, the share of its time in each class, as a mean over the GPUs."""

    start: int
    end: int
    compute: list[float]
    comm: list[float]
    copy: list[float]
    gpus: int
    """How many of the `gpu_count` GPUs were sampled for the mean."""
    gpu_count: int


class OverviewQuestion(Question, tag="overview", frozen=True):
    answered_at_close = True

    width: Width
    """The number of slices."""

    async def answer(self, client: Client) -> Overview | None:
        feed = client.feed
        whole = await _preview(feed)
        if (extent := enclosing([feed.extent, whole and whole.extent])) is None:
            return None
        edges = even_edges(*extent, min(self.width, extent[1] - extent[0] or 1))
        origin, blind_spots = feed.origin, feed.blind_spots(*extent)

        def overview(devices: Devices) -> Overview:
            every = list(devices.spans())
            gpus = every[:: len(every) // _MAX_GPUS + 1]
            classes = [devices.classes(gpu, edges) for gpu in gpus]
            whole = np.maximum(np.diff(edges), 1) * max(len(gpus), 1)
            compute, comm, copy = (
                (sum(one[name] for one in classes) / whole).round(3).tolist() for name in ("compute", "comm", "copy")
            )
            start, end = extent[0] - origin, extent[1] - origin
            return Overview(start, end, compute, comm, copy, len(gpus), len(every), **blind_spots)

        return await feed.analyzer.inspect(lambda analysis: overview(whole.devices if whole else analysis.devices))


async def _preview(feed: Feed) -> Whole | None:
    """While a large recording is being read, returns all its busy time once that is known."""
    if not (feed.reading and feed.extent and (paths := feed.archive())):
        _previews.pop(feed, None)
        return None
    preview = _previews[feed] = _previews.get(feed) or Preview(paths)
    # The analysis waits meanwhile, and so the full read does not compete with it for the GIL.
    whole = await feed.analyzer.inspect(lambda _: preview.advance())
    return whole if feed.reading else None
