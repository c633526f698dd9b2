"""The table of file formats. Opening files, searching folders, exporting and the dashboard's downloads all use it."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import BinaryIO

from streamprof.formats.base import Reader, Writer


@dataclass(frozen=True)
class Format:
    """A file format that streamprof reads, writes, or both.

    Readers and writers are named as "module:Class" and imported on first use, because most are slow to import.
    That also lets a format that is made from an analysis have its writer, an `AnalysisWriter`, in a higher package.
    """

    extension: str
    reader: str | None = None
    """A subclass of `Reader`."""
    writer: str | None = None
    """A `Writer` that is constructed from a binary file."""
    signature: bytes | None = None
    """The bytes that its files start with. Files are recognised by these, whatever their names."""
    menu: tuple[int, str] | None = None
    """Its position and title in the dashboard's Download menu, if it is offered there."""
    in_folders: bool = True
    """Whether a folder stands for its files of this format too."""
    shows_steps: bool = False
    """Whether an export finds the steps and adds them, because the program that opens it cannot."""

    def open_reader(self, path: str, span: tuple[int, int] | None) -> Reader:
        assert self.reader
        reader: type[Reader] = resolve_name(self.reader)
        return reader(path, span)

    def writer_class(self) -> Callable[[BinaryIO], Writer]:
        assert self.writer
        writer: Callable[[BinaryIO], Writer] = resolve_name(self.writer)
        return writer

    def create_writer(self, file: BinaryIO) -> Writer:
        return self.writer_class()(file)


KINETO = Format(
    ".json",
    "streamprof.formats.kineto.reader:KinetoReader",
    "streamprof.formats.kineto.writer:KinetoWriter",
    shows_steps=True,
)
"""JSON has no signature, so a file that matches no other format is read as this one."""

# Reading one runs `nsys`, which is slow, and its export often lies beside it. So it is read only when it is named.
NSIGHT_REPORT = Format(
    ".nsys-rep",
    reader="streamprof.formats.nsight.report:NsightReportReader",
    signature=b"NVIDIA Tegra Profiler Report",
    in_folders=False,
)

FORMATS = (
    Format(
        ".arrows",
        reader="streamprof.formats.recording_reader:RecordingReader",
        writer="streamprof.formats.recording_writer:RecordingWriter",
        signature=b"\xff\xff\xff\xff",
        menu=(3, "Recording"),
    ),
    KINETO,
    Format(
        ".json.gz",
        reader=KINETO.reader,
        writer="streamprof.formats.kineto.writer:GzippedKinetoWriter",
        menu=(1, "Kineto JSON"),
        shows_steps=True,
    ),
    Format(".pftrace", writer="streamprof.formats.perfetto:PerfettoWriter", menu=(2, "Perfetto"), shows_steps=True),
    Format(
        ".parquet",
        reader="streamprof.formats.parquet:ParquetReader",
        writer="streamprof.formats.parquet:ParquetWriter",
        signature=b"PAR1",
        menu=(4, "Parquet"),
    ),
    Format(".sqlite", reader="streamprof.formats.nsight.reader:NsightReader", signature=b"SQLite format 3\x00"),
    NSIGHT_REPORT,
    Format(".pprof", writer="streamprof.subscribers.pprof_writer:PprofWriter", menu=(5, "pprof")),
    Format(".html", writer="streamprof.net.dashboard.html_writer:HtmlWriter", menu=(6, "HTML report")),
)

READ_EXTENSIONS = tuple(format.extension for format in FORMATS if format.reader and format.in_folders)
WRITE_EXTENSIONS = tuple(format.extension for format in FORMATS if format.writer)


def format_of_content(start: bytes) -> Format | None:
    """Returns the readable format whose signature a file starts with, or None."""
    return next((one for one in FORMATS if one.reader and one.signature and start.startswith(one.signature)), None)


def shows_steps(name: str) -> bool:
    return any(one.shows_steps and name.lower().endswith(one.extension) for one in FORMATS)


def writer_for(name: str, file: BinaryIO) -> Writer:
    """Returns the writer for a file's name, which must end in one of `WRITE_EXTENSIONS`."""
    return next(one for one in FORMATS if one.writer and name.lower().endswith(one.extension)).create_writer(file)
