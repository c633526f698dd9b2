"""Follows a live source's hangs, for a reader that looks a few times a second."""

from streamprof.analysis.collectives.hangs import HangWatch
from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import Consumer
from streamprof.model.batch import merge_by_kind
from streamprof.model.events import Collective, Communicator, HostSample, Pending, Process
from streamprof.model.filters import Filter
from streamprof.model.source import Source

# Later events replace earlier ones, so those that do not fit are not missed.
_CAPACITY = 100_000


class HangFollower:
    """It has no task of its own. A window would be too late, since it waits for the work that is stuck."""

    def __init__(self, hub: Hub, source: Source) -> None:
        """A file has no present, so it is not followed."""
        kinds = Filter(Collective, Communicator, HostSample, Pending, Process)
        self._mailbox = hub.subscribe(kinds, _CAPACITY, stage="hangs", consumer=Consumer.USER)
        self._watch = HangWatch()
        if source.mode == "file":
            self.close()

    def update(self) -> HangWatch:
        """Returns the watch, with everything that has arrived."""
        for batch in merge_by_kind([] if self._mailbox.closed else self._mailbox.take_all()):
            self._watch.add(batch)
        return self._watch

    def close(self) -> None:
        self._mailbox.close()
