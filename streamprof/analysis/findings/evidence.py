"""What the rules look at."""

from collections import Counter
from collections.abc import Iterable

from streamprof.analysis.collectives.results import CollectiveResults
from streamprof.analysis.idle import GapStatistics
from streamprof.analysis.results import Device, Finding, Results
from streamprof.analysis.steps import SlowStep

MIN_REPEATS = 20
"""How often something must happen before it counts as a pattern."""


class GpuEvidence:
    """One GPU's figures and idle gaps."""

    def __init__(self, device: Device, gaps: GapStatistics) -> None:
        self.device = device
        self.gaps = gaps
        self.working_ns = max(device.traced_ns - gaps.breaks_ns, 1)
        """Its traced time without the host's long breaks, such as start-up, which would hide every pattern."""

    def finding(self, id: str, title: str, stake: int, evidence: str, advice: str, example: str = "") -> Finding:
        """Returns a finding for this GPU. It points at the gap that `example` names, or else at the whole span."""
        device = self.device
        start, end = self.gaps.examples.get(example, (device.start_ns, device.start_ns + device.span_ns))
        return Finding(id, title, stake, evidence, advice, start, end, device.gpu)


class Evidence:
    """A report's figures, and what else the analysis knows that the report does not show."""

    def __init__(
        self,
        results: Results,
        gaps: dict[str, GapStatistics],
        collectives: CollectiveResults,
        slow_steps: Iterable[SlowStep],
    ) -> None:
        self.results = results
        self.gpus = [GpuEvidence(device, gaps.get(device.gpu, GapStatistics())) for device in results.devices]
        self.collectives = collectives
        self.slow_steps = list(slow_steps)
        self.calls = Counter[str]()
        """How many API calls there were in each group."""
        for row in results.api:
            self.calls[row.group] += row.count
