"""Writes a run as one HTML file, from one pass over its events and in bounded memory.

Which step is the slowest is known only at the end. So recent events are kept in a history, and before any can be
evicted from it, the steps that would be shown if the run ended there are drawn and set aside.
"""

from collections import deque
from collections.abc import Sequence
from typing import BinaryIO

from streamprof.analysis.report import Report
from streamprof.analysis.shares import RangeShares
from streamprof.hub.chunks import Packer
from streamprof.model.batch import Batch, events_of
from streamprof.model.events import Event, Loss, Pause, Process
from streamprof.net.dashboard.spans import Analysed
from streamprof.net.dashboard.views.saved import Figures, save_run
from streamprof.net.dashboard.views.saved_timelines import (
    RUN_WIDTH,
    STEP_WIDTH,
    Context,
    Drawn,
    Step,
    Times,
    draw,
    steps_to_show,
)
from streamprof.subscribers.analysis_writer import WholeFileWriter
from streamprof.timeline.history import History
from streamprof.timeline.threads import Threads
from streamprof.timeline.tracks import Tracks

HISTORY_BYTES = 64_000_000
# Downsampled views take up to a quarter of the history. The rest is for a step that began before the last look.
_SHARE_BETWEEN_LOOKS = 0.4
_INDEX_BYTES_AN_EVENT = 8
_MAX_BLIND_SPOTS = 1000
_MAX_PROCESSES = 16_384


class HtmlWriter(WholeFileWriter):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._packer, self._history = Packer(), History(HISTORY_BYTES)
        self._tracks, self._threads, self._range_shares = Tracks(), Threads(), RangeShares()
        self._processes: dict[tuple[str, int], Process] = {}
        self._blind_spots = {name: deque[Times](maxlen=_MAX_BLIND_SPOTS) for name in ("lost", "paused")}
        self._drawn: dict[Times, Drawn] = {}
        self._new_bytes = 0
        self._origin: int | None = None
        """The first time in the stream, from which the dashboard counts too."""

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        for batch in batches:
            self._analysis.add(batch)
            self._index(batch)
            if self._new_bytes > _SHARE_BETWEEN_LOOKS * self._history.max_bytes:
                self._draw_steps(self._analysis.report())

    def _index(self, batch: Batch[Event]) -> None:
        if self._origin is None and (span := batch.span()):
            self._origin = span[0]
        for index in (self._tracks, self._threads, self._range_shares):
            index.add(batch)
        if batch.type in (Loss, Pause):
            spans = ((event.start_ns, event.end_ns) for event in batch.where(batch.timed))
            self._blind_spots["lost" if batch.type is Loss else "paused"].extend(spans)
        elif len(self._processes) < _MAX_PROCESSES:
            self._processes |= {(one.host, one.pid): one for one in events_of(Process, [batch])}
        update = self._packer.add([batch], self._history.max_bytes)
        if update.sealed:
            self._history.add(update._replace(open=None))
            self._new_bytes += sum(chunk.nbytes + _INDEX_BYTES_AN_EVENT * chunk.events for chunk, _ in update.sealed)

    def _draw_steps(self, report: Report) -> list[tuple[Step | None, Drawn]]:
        history, earlier = self._history, self._drawn
        history.add(self._packer.add([], history.max_bytes))
        steps = steps_to_show(self._analysis, report, lambda step: step.span in earlier or history.holds(*step.span))
        # A step that is still in the history is drawn again, since more of its events may have arrived.
        self._new_bytes, self._drawn = (
            0,
            {
                step.span: earlier[step.span]
                if step.span in earlier and not history.holds(*step.surroundings)
                else draw(history, self._tracks, step.surroundings, STEP_WIDTH)
                for step in steps
            },
        )
        return [(step, self._drawn[step.span]) for step in steps]

    def _rendered(self) -> bytes:
        report = self._analysis.report()
        origin, drawings = self._origin or 0, self._draw_steps(report)
        drawings.append((None, draw(self._history, self._tracks, (report.start_ns, report.end_ns), RUN_WIDTH)))
        spots = {name: [(a - origin, b - origin) for a, b in spans] for name, spans in self._blind_spots.items()}
        context = Context(list(self._processes.values()), self._threads, spots, self._tracks.left_out)
        return save_run(Figures.of(Analysed(self._analysis, report, self._range_shares), origin), drawings, context)
