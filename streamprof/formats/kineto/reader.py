"""Reads Kineto traces.

A trace's events are in no order, and the base of their times may come last. So the first pass sets batches aside in a
temporary file, the second completes them, and they are then given in order of time.
"""

import gzip
import io
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from streamprof.formats.base import Reader
from streamprof.formats.kineto.attribution import Attribution
from streamprof.formats.kineto.convert import to_batches
from streamprof.formats.kineto.document import Distributed, Document, DocumentStream, NotATrace
from streamprof.formats.kineto.shelf import Shelf
from streamprof.model.batch import Batch, Texts, merge_by_kind
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Gpu, GpuWork, Process

_BATCH_ROWS = 16_384


class KinetoReader(Reader):
    def __init__(self, path: str, *, gzipped: bool) -> None:
        super().__init__(path)
        self._gzipped = gzipped
        self._shelf = Shelf()
        self._document = Document()
        self._devices: set[int] = set()

    def close(self) -> None:
        self._shelf.close()

    def __iter__(self) -> Iterator[Batch[Event] | None]:
        attribution = Attribution(self._shelf)
        shelved: list[tuple[int, bool]] = []
        for batch, is_own in self._parse():
            if not is_own:
                attribution.note(batch)
            shelved.append((self._shelf.put(batch), is_own))
            yield None
        yield from attribution.solve()

        pids = attribution.pids or [0]
        ready: list[tuple[tuple[int, int], int]] = []
        for place, is_own in shelved:
            batch = self._shelf.get(place)
            batch = self._rebased(batch if is_own else self._completed(batch, attribution.complete(batch, pids[0])))
            ready.append((batch.span() or (0, 0), self._shelf.put(batch)))
            yield None

        if not all(is_own for _, is_own in shelved):
            spans = [span for span, _ in ready if span[0]] or [(0, 0)]
            yield Batch.of([self._process(pid, min(spans)[0], max(end for _, end in spans)) for pid in pids])
        for _, place in sorted(ready):
            yield self._shelf.get(place)

    def _parse(self) -> Iterator[tuple[Batch[Event], bool]]:
        waiting: dict[bool, list[Batch[Event]]] = {False: [], True: []}
        unknown = Counter[str]()

        def release(is_own: bool) -> Iterator[tuple[Batch[Event], bool]]:
            yield from ((batch, is_own) for batch in merge_by_kind(waiting[is_own]))
            waiting[is_own] = []

        try:
            with open(self.path, "rb") as file:
                # Kineto writes names as it finds them, so they may not be UTF-8.
                binary: Any = gzip.GzipFile(fileobj=file) if self._gzipped else file
                with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace", newline="") as text:
                    stream = DocumentStream(text)
                    for events in stream:
                        self.bytes_read = file.tell()
                        for batch, is_own in to_batches(events, unknown):
                            waiting[is_own].append(batch)
                            if sum(map(len, waiting[is_own])) >= _BATCH_ROWS:
                                yield from release(is_own)
            self._document = stream.document
        except NotATrace as error:
            raise RecordingError(f"{self.path} {error}") from None
        except EOFError:
            raise RecordingError(f"{self.path} is cut off: its gzip stream does not end. Copy it again.") from None
        except (OSError, zlib.error, msgspec.DecodeError) as error:
            raise RecordingError(f"cannot read {self.path}: {error}") from error
        if unknown:
            listed = ", ".join(f"{count:,} of {category[:40]!r}" for category, count in unknown.most_common())
            self.warnings.append(f"{self.path} has events of unknown categories, which are left out: {listed}")
        yield from release(False)
        yield from release(True)

    def _completed(self, batch: Batch[Event], columns: dict[str, Any]) -> Batch[Event]:
        if issubclass(batch.type, GpuWork):
            self._devices.update(np.unique(batch["device"]).tolist())
            columns["gpu"] = Texts.from_numbers(batch["device"], self._gpu)
        return batch.replace(**columns)

    def _rebased(self, batch: Batch[Event]) -> Batch[Event]:
        """A time of 0 means none, whatever the base."""
        base = self._document.base_time_nanoseconds or 0
        if not 0 <= base < 2**62:
            raise RecordingError(f"{self.path} has a baseTimeNanoseconds that is no time: {base}")
        shift = np.where(batch["start_ns"] != 0, base, 0)
        batch = batch.replace(start_ns=batch["start_ns"] + shift, end_ns=batch["end_ns"] + shift)
        if "launch_ns" in batch.columns:
            batch = batch.replace(launch_ns=batch["launch_ns"] + np.where(batch["launch_ns"] != 0, base, 0))
        return batch

    def _gpu(self, device: int) -> str:
        """A trace does not say which physical GPU it ran on, so each rank's are taken to be its own."""
        rank = (self._document.distributed_info or Distributed()).rank
        return f"{f'rank {rank}' if rank >= 0 else os.path.basename(self.path)}: GPU {device}"

    def _process(self, pid: int, start_ns: int, end_ns: int) -> Process:
        document = self._document
        names = {device.id: device.name for device in document.device_properties or document.compute_properties or []}
        distributed = document.distributed_info or Distributed()
        return Process(
            os.path.basename(self.path),
            start_ns,
            end_ns,
            pid,
            state="ended",
            rank=distributed.rank,
            world_size=distributed.world_size,
            gpus=tuple(Gpu(device, self._gpu(device), names.get(device, "GPU")) for device in sorted(self._devices)),
        )
