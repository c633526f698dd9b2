"""What the analysis of collectives finds, as data. docs/collectives.md defines each figure."""

from msgspec import Struct


class RankRow(Struct):
    """One rank's own work, and its part in the job's collectives."""

    rank: int
    pid: int
    host: str
    gpu: str
    busy_ns: int
    compute_ns: int
    comm_ns: int
    count: int
    """How many collectives it took part in."""
    waiting_ns: int
    """Its time in collectives that went on waiting for a later rank."""
    late_count: int
    """How many collectives hold nine tenths of `late_ns`."""
    late_ns: int
    """How much later than the median rank it came, summed over collectives."""


class CollectiveRow(Struct):
    """The collectives of one operation and size on one communicator. Counts and times are summed over ranks."""

    name: str
    communicator: str
    """It is empty for those that are known only by their kernels' names."""
    library: str
    size: int
    """How many ranks the communicator has, or -1 if that is not known."""
    bytes: int
    """The size of each one, or 0 if that is not known."""
    count: int
    matched: int
    """How many of `count` were found on another rank too."""
    total_ns: int
    waiting_ns: int
    transfer_ns: int
    algorithm_bytes_per_second: float
    bus_bytes_per_second: float


class Culprit(Struct):
    """A rank that a hang is waiting for."""

    rank: int
    pid: int
    host: str
    state: str
    """One of "dead", "mismatch", "silent", "absent", "busy" or "blocked"."""
    site: str
    """The line that it is at or, for "mismatch" and "blocked", that of the call that it is in."""
    text: str


class Hang(Struct):
    """A collective that some ranks have been in for a second or more."""

    communicator: str
    name: str
    sequence: int
    bytes: int
    reason: str
    """The first culprit's state, or "stuck" if there is none."""
    start_ns: int
    duration_ns: int
    site: str
    """The line that called it."""
    waiting: list[int]
    absent: list[int]
    """The ranks that it is waiting for."""
    culprits: list[Culprit]
    """What is known of the first of those."""
    text: str
    """All of that in words."""


class LineTime(Struct):
    """How much longer than the other ranks a rank spent at a line."""

    site: str
    reason: str
    """A host sample's reason, or "gpu" for the time of the kernels that the line launched."""
    extra_ns: int


class SteadyRank(Struct):
    """A rank's figures from the end of its start-up to its last collective. Its rank is -1 if that is not known."""

    rank: int
    pid: int
    gpu: str
    start_ns: int
    end_ns: int
    traced_ns: int
    """The time between those, without pauses."""
    count: int
    matched: int
    busy_ns: int
    compute_ns: int
    transfer_ns: int
    exposed_transfer_ns: int
    """The time in which it transferred, and neither computed nor waited."""
    exposed_waiting_ns: int
    """The time in which it waited for another rank, and did not compute."""
    late_count: int
    late_ns: int
    mean_late_ns: int
    """The mean over the collectives that `late_count` counts."""


class Stragglers(Struct):
    """The ranks that the others wait for, the worst first. The rest of the figures are of that one."""

    ranks: list[SteadyRank]
    waiting: list[int]
    at_stake_ns: int
    extra_compute_ns: int
    extra_idle_ns: int
    lines: list[LineTime]


class CollectiveResults(Struct):
    ranks: list[RankRow]
    collectives: list[CollectiveRow]
    hangs: list[Hang]
    steady: list[SteadyRank] = []
    stragglers: Stragglers | None = None
    clock_offsets: dict[int, int] = {}
    """By pid, how far ahead of the first rank's clock its own is, judging by when their collectives end."""
