"""Where `streamprof run` sends events, besides the dashboard."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamprof import Profiler, SettingsError
from streamprof.analysis.units import parse_size

if TYPE_CHECKING:
    from streamprof.net.nats.publisher import Publisher


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Outputs")


Record = Annotated[Path | None, _option("Save every event to this .arrows file.", metavar="FILE")]
Overwrite = Annotated[bool, _option("Let --record replace an existing file.", "--overwrite")]
RecordLimit = Annotated[
    str | None,
    _option("Make the recording a folder of at most this size, such as 2GB, with the latest events.", metavar="SIZE"),
]
Publish = Annotated[
    str | None, _option("Send events to the NATS broker at nats://HOST:PORT. Needs --job.", metavar="ADDRESS")
]
Job = Annotated[str | None, _option("The job's name at the broker. Give the same on every node.", metavar="NAME")]
PublishRanks = Annotated[
    str,
    _option("The ranks that publish every event, such as 0,8, or all, or none. Others send summaries.", metavar="LIST"),
]
SnapshotWhen = Annotated[
    list[str] | None,
    _option(
        "Save the events from around the moment when this rule fires: 'step>3x' (three times the median), "
        "'step>200ms', 'range:NAME>3x', 'range:NAME>200ms', error, 'stall>10s', hang or crash. Repeatable.",
        metavar="RULE",
    ),
]
SnapshotTo = Annotated[Path, _option("The folder to save snapshots in.", metavar="FOLDER")]
SnapshotLimit = Annotated[
    str, _option("The maximum disk space for snapshots. The oldest are deleted first.", metavar="SIZE")
]


def _ranks(text: str) -> list[int] | None:
    if text in ("all", "none"):
        return None if text == "all" else []
    if not re.fullmatch(r"\d{1,9}(,\d{1,9})*", text):
        raise SettingsError(f"--publish-ranks takes numbers such as 0,8, or all, or none, not {text!r}")
    return [int(rank) for rank in text.split(",")]


@dataclass(frozen=True)
class Outputs:
    record: Path | None
    overwrite: bool
    record_limit: str | None
    publish: str | None
    job: str | None
    publish_ranks: str
    snapshot_when: list[str] | None
    snapshot_to: Path
    snapshot_limit: str

    async def attach(self, profiler: Profiler) -> "Publisher | None":
        """Starts the outputs, and returns the publisher if there is one."""
        if self.record_limit and not self.record:
            raise SettingsError("--record-limit needs --record")
        if bool(self.publish) != bool(self.job):
            raise SettingsError("--publish and --job go together")
        record_limit = parse_size("--record-limit", self.record_limit) if self.record_limit else None
        publisher = None
        if self.publish and self.job:
            publisher = profiler.publish(self.publish, self.job, ranks=_ranks(self.publish_ranks))
        if self.snapshot_when:
            profiler.trigger(
                self.snapshot_when, to=self.snapshot_to, max_bytes=parse_size("--snapshot-limit", self.snapshot_limit)
            )
        if self.record:
            await profiler.record(self.record, overwrite=self.overwrite, max_bytes=record_limit)
        return publisher
