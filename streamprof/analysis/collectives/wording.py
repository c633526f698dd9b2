"""Ranks, collectives and stragglers in words, for the terminal and the dashboard alike."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from streamprof.analysis.collectives.lines import GPU
from streamprof.analysis.collectives.results import CollectiveResults, LineTime, Stragglers
from streamprof.analysis.names import short_site
from streamprof.analysis.units import duration, size
from streamprof.model.events import Communicator
from streamprof.model.stacks import REASONS

_MAX_RUNS = 8


def listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def name_ranks(ranks: Iterable[int]) -> str:
    """Returns, for example, "rank 3" or "ranks 0 to 6 and 9". A rank that is not known is -1."""
    ordered = sorted(ranks)
    if ordered[0] < 0:
        return "a process" if len(ordered) == 1 else f"{len(ordered):,} processes"
    runs: list[list[int]] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        runs += [run] if len(run) > 2 else [[rank] for rank in run]
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MAX_RUNS]]
    if more := sum(map(len, runs[_MAX_RUNS:])):
        parts.append(f"{more:,} more")
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listed(parts)}"


def ranks_that(ranks: Sequence[int], one_does: str, several_do: str) -> str:
    """Returns the start of a sentence, such as "Ranks 0 to 6 are"."""
    return f"{name_ranks(ranks).capitalize()} {one_does if len(ranks) == 1 else several_do}"


def name_call(call: Communicator) -> str:
    """Returns, for example, "all-reduce number 1,042 of 25.0 MB"."""
    name = "receive" if call.name == "recv" else call.name.replace("_", "-")
    text = f"{name} number {call.sequence:,}" if call.sequence >= 0 else name
    return f"{text} of {size(call.bytes)}" if call.bytes > 0 else text


def name_place(site: str, reason: str) -> str:
    """Returns, for example, "at train.py:42, sleeping"."""
    return ", ".join(filter(None, [site and f"at {short_site(site)}", REASONS.get(reason, "")]))


def _describe_line(line: LineTime) -> str:
    if line.reason == GPU:
        return f"{duration(line.extra_ns)} more in the kernels of {short_site(line.site)}"
    return f"{duration(line.extra_ns)} more {name_place(line.site, line.reason)}"


def describe_stragglers(found: Stragglers) -> str:
    """Says who waits for whom, how often and how long, and what the worst rank does instead."""
    worst, late = found.ranks[0], [one.rank for one in found.ranks]
    who = ranks_that(found.waiting, "waits", "wait") if found.waiting else "The others wait"
    text = f"{who} {duration(found.at_stake_ns)} for {name_ranks(late)}."
    if worst.late_count:
        collectives = "collective" if worst.matched == 1 else "collectives"
        of = f"{worst.matched:,} {'compared ' * (worst.matched < worst.count * 0.9)}{collectives}"
        mean = duration(worst.mean_late_ns) + " on average" * (worst.late_count > 1)
        text += f" Rank {worst.rank} is late for {worst.late_count:,} of {of} after start-up, by {mean}."
    if found.lines:
        return f"{text} Compared with the others, it spends {'; and '.join(map(_describe_line, found.lines))}."
    extra, doing = max((found.extra_compute_ns, "computes"), (found.extra_idle_ns, "is idle"))
    return f"{text} Its GPU {doing} for {duration(extra)} longer than the others'." if extra > 0 else text


def describe_waiting(results: CollectiveResults) -> str:
    """Says who waits for whom, or else why no rank is named."""
    if results.stragglers:
        return describe_stragglers(results.stragglers)
    if not (ranks := [row for row in results.ranks if row.count]):
        return ""
    if not any(row.matched or row.waiting_ns for row in results.collectives):
        return "No collective was found on two ranks, so waiting cannot be told from transfer."
    most = max(ranks, key=lambda row: row.waiting_ns)
    longest = f" Rank {most.rank} waits longest: {duration(most.waiting_ns)} in all." if most.waiting_ns else ""
    return f"No rank holds the others up.{longest}"
