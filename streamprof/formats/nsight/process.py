"""Links one process's GPU work to its launches and ranges. Each process has its own correlation ids."""

from collections.abc import Iterator

import numpy as np

from streamprof.formats.fingerprints import checksum
from streamprof.formats.kineto.attribution import Attribution
from streamprof.formats.nsight.session import Session
from streamprof.formats.spill import SpillFile
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import intern
from streamprof.model.events import Event, Process, Range


class _Attribution(Attribution):
    def add_autograd_threads(self, pid: int, tids: list[int]) -> None:
        """Without operators in the trace, these threads are known only by their names."""
        self._autograd_threads.update(intern(self._threads, [(pid, tid) for tid in tids]).tolist())


class TracedProcess:
    """Call `add` with every batch, then run `solve`, then call `complete` with what `add` returned, in that order."""

    def __init__(self, session: Session, key: int, pid: int, spill: SpillFile) -> None:
        self.devices: set[int] = set()
        self._session, self._key, self._pid = session, key, pid
        self._span: tuple[int, ...] = ()
        self._attribution = _Attribution(spill)
        self._attribution.add_autograd_threads(pid, session.autograd_threads.get(key, []))

    def add(self, batch: Batch[Event]) -> Batch[Event]:
        """Returns the batch with its pid and its GPUs."""
        batch = batch.replace(pid=self._pid)
        if "gpu" in batch.columns:
            self.devices.update(np.unique(batch["device"]).tolist())
            batch = batch.replace(gpu=Texts.from_numbers(batch["device"], self._uuid))
        if span := batch.span():
            self._span = min(span + self._span), max(span + self._span)
        if batch.type is Range:
            # The user's own ranges are what Kineto calls annotations.
            forms = batch.texts("form").map(lambda form: form if form == "operator" else "annotation")
            self._attribution.add(batch.replace(form=forms, domain=""))
        else:
            self._attribution.add(batch)
        return batch

    def solve(self) -> Iterator[None]:
        return self._attribution.solve()

    def complete(self, batch: Batch[Event]) -> Batch[Event]:
        return batch.replace(**self._attribution.complete(batch, self._pid)).squeezed()

    def describe(self, otherwise: str) -> Process:
        """`otherwise` is the name to use if the export has none."""
        session, (start_ns, end_ns) = self._session, self._span or (0, 0)
        return Process(
            session.names.get(self._key) or otherwise,
            start_ns,
            end_ns,
            self._pid,
            # It is the same in every export of one report, so that their events count once.
            correlation_id=checksum(f"{session.start_ns or self._span} {self._key}"),
            state="ended",
            rank=session.ranks.get(self._key, -1),
            gpus=tuple(session.gpu(self._key, device) for device in sorted(self.devices)),
        )

    def _uuid(self, device: int) -> str:
        return self._session.gpu(self._key, device).uuid
