"""The base of the writers of formats that are made from an analysis, and not from events."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.model.batch import Batch
from streamprof.model.events import Event


class AnalysisWriter(ABC):
    """A `Writer` that analyses its events, and writes the result when it is closed. A subclass defines `render`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._analysis = Analysis()

    @staticmethod
    @abstractmethod
    def render(analysis: Analysis, report: Report) -> bytes:
        """Returns the whole file. The dashboard calls this with the analysis that it already has."""

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        for batch in batches:
            self._analysis.add(batch)

    def close(self) -> None:
        with self._file:
            self._file.write(self.render(self._analysis, self._analysis.report()))

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()
