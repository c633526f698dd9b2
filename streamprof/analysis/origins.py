"""The report's tables of where time comes from: by line of Python, by operator and by stage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from streamprof.analysis.call_tree import Flame
from streamprof.analysis.classes import class_of
from streamprof.analysis.idle_lines import IdleAt
from streamprof.analysis.key_totals import KeyTotals
from streamprof.analysis.places import NOWHERE, Place
from streamprof.analysis.results import IdleReason, SiteRow, Total
from streamprof.analysis.totals import EventTotals
from streamprof.analysis.work_keys import WorkKey, WorkKeys


class Origins:
    """Sums GPU work by its origin, and joins that with the idle time of each place."""

    def __init__(self, totals: EventTotals, keys: WorkKeys) -> None:
        self.keys, self.places = keys, keys.places
        self._work, self._fetching = totals.work, totals.fetching

    def operators(self) -> list[Total]:
        return self._totals(lambda key: key.operator)

    def stages(self) -> list[Total]:
        return self._totals(lambda key: key.stage)

    def classes(self) -> list[Total]:
        return self._totals(lambda key: class_of(key.kind, key.name))

    def kernels(self, part: KeyTotals) -> list[Total]:
        """Returns the kernels in a part of the work."""
        return self._totals(lambda key: key.name if key.kind == "kernel" else "", part)

    def sites(self, idle: Iterable[IdleAt], part: KeyTotals | None = None) -> list[SiteRow]:
        """Returns a row for each line with GPU time or idle time, the greatest sum of the two first.

        With `part`, the GPU time is of that part of the work alone.
        """
        return self._lines(attrgetter("site"), self.places.functions, idle, part)

    def library_sites(self, idle: Iterable[IdleAt], part: KeyTotals | None = None) -> list[SiteRow]:
        """Returns the same as `sites`, for the lines of the libraries that those lines called."""
        functions = self.places.library_functions
        return self._lines(attrgetter("library_site"), functions, idle, part) if functions else []

    def _lines(
        self, site_of: Callable[[Place], str], functions: dict[str, str], idle: Iterable[IdleAt], part: KeyTotals | None
    ) -> list[SiteRow]:
        places = self.places.all
        work = {row.name: row for row in self._totals(lambda key: site_of(places[key.place]), part)}
        reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        gil_holders: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for code, reason, total_ns, *_ in idle:
            if total_ns and (site := site_of(places[code])):
                reasons[site][reason] += total_ns
                gil_holders[site][places[code].gil_site] += total_ns
        workers = self.workers()

        def row(site: str) -> SiteRow:
            done, blockers = work.get(site, Total(site, 0, 0)), {"gil": gil_holders[site], "dataloader": workers}
            why = [
                IdleReason(reason, total_ns, _busiest(blockers.get(reason), site))
                for reason, total_ns in sorted(reasons[site].items(), key=lambda item: (-item[1], item[0]))
            ]
            return SiteRow(site, functions[site], done.count, done.total_ns, reasons[site].total(), why)

        return sorted(map(row, work.keys() | reasons.keys()), key=lambda row: (-row.gpu_ns - row.idle_ns, row.site))

    def workers(self) -> Counter[str]:
        """Returns the time that DataLoader workers spent on loading data, by site."""
        times = Counter[str]()
        for code, total_ns in self._fetching.items():
            times[self.places.all[code].site] += total_ns
        return times

    def gpu_flames(self) -> list[Flame]:
        """Returns a flame graph of the GPU work that has a stack, with kernels' names as its leaves."""
        keys = self.keys.all
        return self._flames((keys[code].place, keys[code].name, total) for code, (_, total) in self._work.items())

    def idle_flames(self, idle: Iterable[IdleAt]) -> list[Flame]:
        """Returns a flame graph of idle time, with its reasons as the leaves."""
        return self._flames(one[:3] for one in idle)

    def _flames(self, times: Iterable[tuple[int, str, int]]) -> list[Flame]:
        places, tree = self.places.all, self.places.tree
        assert tree, "this analysis keeps no stacks"
        return tree.flames((places[place].node, leaf, ns) for place, leaf, ns in times if place != NOWHERE)

    def _totals(self, name_of: Callable[[WorkKey], str], part: KeyTotals | None = None) -> list[Total]:
        rows: dict[str, Total] = {}
        for code, (count, total_ns, *_) in (self._work if part is None else part).items():
            if name := name_of(self.keys.all[code]):
                row = rows.get(name) or rows.setdefault(name, Total(name, 0, 0))
                row.count += count
                row.total_ns += total_ns
        return sorted(rows.values(), key=lambda row: (-row.total_ns, row.name))


def _busiest(times: Counter[str] | None, other_than: str) -> str:
    return next((site for site, _ in times.most_common() if site not in ("", other_than)), "") if times else ""
