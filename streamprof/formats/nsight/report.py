"""Reads a report of Nsight Systems. Its format is not published, so `nsys` exports it to a temporary file first."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from streamprof.formats.base import LazyBatch
from streamprof.formats.nsight.reader import NsightReader
from streamprof.formats.spill import SpillFile
from streamprof.model.errors import RecordingError

_POLL_SECONDS = 0.1
_MAX_MESSAGE_BYTES = 600


class NsightReportReader(NsightReader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        super().__init__(path, span)
        if not (nsys := shutil.which("nsys")):
            report = shlex.quote(os.path.join(".", path) if path.startswith("-") else path)
            raise RecordingError(
                f"{path} is an Nsight Systems report, and nsys is not on the PATH to export it. "
                "Where nsys is installed, "
                f"run `nsys export --type sqlite {report}`, and open the .sqlite file. "
                "Or record the job with `streamprof run --record`."
            )
        self._nsys = nsys

    def spill_batches(self, spill: SpillFile) -> Iterator[LazyBatch | None]:
        with self._cleanup.enter_context(ExitStack()) as temporary:
            folder = Path(temporary.enter_context(tempfile.TemporaryDirectory(prefix="streamprof-")))
            yield from self._export(export := folder / "report.sqlite", folder / "messages", temporary)
            for lazy in self._read(str(export), spill):
                if lazy:
                    temporary.close()  # By now the whole export is in the spill file.
                yield lazy

    def _export(self, export: Path, log: Path, temporary: ExitStack) -> Iterator[None]:
        command = [self._nsys, "export", "--type", "sqlite", "--output", str(export), os.path.abspath(self.path)]
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        temporary.enter_context(process)
        temporary.callback(process.kill)
        while process.returncode is None:
            yield None
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if process.returncode or not export.exists():
            message = " ".join(log.read_bytes()[-_MAX_MESSAGE_BYTES:].decode(errors="replace").split()).rstrip(".")
            raise RecordingError(
                f"`nsys export` could not read {self.path}: {message or f'it ended with status {process.returncode}'}. "
                "It needs a whole report, an nsys at least as new as the one that made it, and room in TMPDIR."
            )
