"""In a stretch in which nothing starts or ends, every window has the same figures, so only the first is analysed."""

from collections.abc import Iterable
from copy import deepcopy

from msgspec.structs import astuple, replace

from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.report import Report
from streamprof.analysis.results import Finding, Gap
from streamprof.model.batch import Batch
from streamprof.model.events import Event, HostSample, RankSummary, Summary

_NEVER = 2**62
_TIMES = ("start_ns", "end_ns", "launch_ns")
# Their time is spread unevenly over the windows that they cross.
_SPREAD = (HostSample, RankSummary, Summary)


def is_empty(report: Report) -> bool:
    return not (any(report.counts.values()) or any(report.total_ns.values()) or report.lost or report.untimed)


class Quiet:
    """An empty window's report, and the time until which later windows are like it."""

    def __init__(self, report: Report, batches: Iterable[Batch[Event]], times: Iterable[int]) -> None:
        """`batches` and `times` are all that may change the figures."""
        since = report.start_ns - MARGIN_NS
        changes = [time for time in times if time >= since]
        for batch in batches:
            if batch.type in _SPREAD:
                changes.append(int(batch["start_ns"][batch["end_ns"] >= since].min(initial=_NEVER)))
            for column in (batch[name] for name in _TIMES if name in batch.columns):
                changes.append(int(column[column >= since].min(initial=_NEVER)))
        self.until = min(changes, default=_NEVER) - MARGIN_NS
        # Whoever gets the report may change it.
        self._report = deepcopy(report) if self.until >= 2 * report.end_ns - report.start_ns else report

    def report_from(self, start_ns: int) -> Report:
        """Returns the report of a later window."""
        first = self._report
        moved = {time: time + start_ns - first.start_ns for time in (first.start_ns, first.end_ns)}

        def span(old: Finding | Gap) -> dict[str, int]:
            return {"start_ns": moved.get(old.start_ns, old.start_ns), "end_ns": moved.get(old.end_ns, old.end_ns)}

        report = Report(*(value.copy() if type(value) in (list, dict) else value for value in astuple(first)))
        report.start_ns, report.end_ns = moved.values()
        report.findings = [replace(finding, **span(finding)) for finding in first.findings]
        report.devices = [
            replace(device, start_ns=start_ns, longest_gaps=[replace(gap, **span(gap)) for gap in device.longest_gaps])
            for device in first.devices
        ]
        return report
