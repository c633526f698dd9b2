"""The tables of ranks and collectives, and the lines about hangs, for a terminal."""

from collections.abc import Iterator, Sequence

from streamprof.analysis.collectives.results import CollectiveRow, Hang, RankRow
from streamprof.analysis.name_table import NameTable
from streamprof.analysis.names import printable
from streamprof.analysis.units import duration, size

_MAX_ID_LENGTH = 12


def hang_lines(hangs: Sequence[Hang], count: int = 3) -> Iterator[str]:
    yield from (printable(f"Hang: {hang.text}") for hang in hangs[:count])
    if len(hangs) > count:
        yield f"Ranks are also waiting in {len(hangs) - count:,} more."


def rank_table(ranks: Sequence[RankRow], count: int) -> NameTable:
    """If not all fit, those that are latest are shown. There are none for a job that does not communicate."""
    ranks = ranks if any(row.count for row in ranks) else []
    shown = ranks if len(ranks) <= count else sorted(ranks, key=lambda row: -row.late_ns)[:count]
    rows = [
        (
            f"rank {row.rank}" + (row.host and f" on {row.host}"),
            {
                "Waiting": duration(row.waiting_ns),
                "Late by": duration(row.late_ns),
                "Times": f"{row.late_count:,}",
                "Compute": duration(row.compute_ns),
                "Comm": duration(row.comm_ns),
                "Collectives": f"{row.count:,}",
            },
        )
        for row in shown
    ]
    return NameTable("Ranks", rows, len(ranks), shorten=False)


def collective_name(row: CollectiveRow) -> str:
    """Returns, for example, "all_reduce 25.0 MB, 8 ranks, id 1f3a9c0e"."""
    name = f"{row.name} {size(row.bytes)}" if row.bytes else row.name
    owner = f"id {row.communicator[:_MAX_ID_LENGTH]}" if row.communicator else row.library
    return ", ".join(filter(None, [name, f"{row.size:,} ranks" * (row.size > 1), owner]))


def collective_table(collectives: Sequence[CollectiveRow], count: int) -> NameTable:
    def rate(per_second: float) -> str:
        return f"{size(per_second)}/s" if per_second else "-"

    rows = [
        (
            collective_name(row),
            {
                "Total": duration(row.total_ns),
                "Count": f"{row.count:,}",
                "Waiting": duration(row.waiting_ns) if row.matched or row.waiting_ns else "-",
                "Bus": rate(row.bus_bytes_per_second),
                "Algorithm": rate(row.algorithm_bytes_per_second),
            },
        )
        for row in collectives[:count]
    ]
    return NameTable("Collectives", rows, len(collectives), shorten=False)
