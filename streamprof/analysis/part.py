"""The analysis of a part of a run, for `--from` and `--to`."""

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.analysis.steps.surroundings import SurroundingSteps
from streamprof.analysis.totals import around
from streamprof.model.batch import Batch
from streamprof.model.events import Event, Loss, Trait


class PartAnalysis(Analysis):
    """As in the whole run, a GPU is neither busy nor idle before its first work or after its last."""

    def __init__(self, since_ns: int, until_ns: int) -> None:
        super().__init__((since_ns, until_ns))
        self._since, self._until = since_ns, until_ns
        self._run: tuple[int, int] | None = None
        self._work: dict[str, tuple[int, int]] = {}
        self._surrounding = SurroundingSteps(since_ns, until_ns)

    def add(self, batch: Batch[Event]) -> None:
        self._surrounding.add(batch)
        if batch.type is Loss:
            batch = batch.where(~batch.timed | (batch["end_ns"] >= self._since) & (batch["start_ns"] <= self._until))
        elif (span := batch.span()) and not batch.has(Trait.STATE | Trait.CONTROL):
            self._run = around(self._run, span)
            for gpu in batch.texts("gpu").values if batch.has(Trait.GPU_WORK) else ():
                if own := batch.where(batch.texts("gpu").equals(gpu)).span():
                    self._work[gpu] = around(self._work.get(gpu), own)
        if len(batch):
            super().add(batch)

    def report(self, spans: dict[str, tuple[int, int]] | None = None) -> Report:
        cut = {gpu: self._cut(span) for gpu, span in self._work.items()}
        return super().report({gpu: (start, end) for gpu, (start, end) in cut.items() if end > start})

    def _kernels_per_step_around(self, pid: int) -> float:
        return self._surrounding.kernels_per_step(pid, self._reported_span())

    def _reported_span(self) -> tuple[int, int]:
        return self._cut(self._run) if self._run else (0, 0)

    def _cut(self, span: tuple[int, int]) -> tuple[int, int]:
        end = min(span[1], self._until)
        return min(max(span[0], self._since), end), end
