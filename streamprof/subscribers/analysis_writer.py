"""The bases of the writers of formats that are made from an analysis, and not from events."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.model.batch import Batch
from streamprof.model.events import Event


class WholeFileWriter(ABC):
    """A `Writer` that analyses its events, and writes the whole file when it is closed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._analysis = Analysis()

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        for batch in batches:
            self._analysis.add(batch)

    def close(self) -> None:
        with self._file:
            self._file.write(self._rendered())

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()

    @abstractmethod
    def _rendered(self) -> bytes:
        """Returns the whole file."""


class AnalysisWriter(WholeFileWriter):
    """One whose file needs nothing but the analysis. A subclass defines `render`."""

    @staticmethod
    @abstractmethod
    def render(analysis: Analysis, report: Report) -> bytes:
        """Returns the whole file. The dashboard calls this with the analysis that it already has."""

    def _rendered(self) -> bytes:
        return self.render(self._analysis, self._analysis.report())
