"""Matches collectives across ranks."""

from streamprof.analysis.collectives.results import CollectiveResults
from streamprof.model.batch import Batch
from streamprof.model.events import Event


class CollectiveAnalysis:
    def __init__(self, span: tuple[int, int] | None, *, brief: bool) -> None:
        self._span, self._brief = span, brief

    def add(self, batch: Batch[Event]) -> None:
        """Takes every batch."""

    def results(self) -> CollectiveResults:
        return CollectiveResults([], [], [])
