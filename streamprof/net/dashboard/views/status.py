"""The status bar and the Now tab: the source's state, processes, notices, losses, hangs and unfinished work."""

from msgspec import Struct

from streamprof.analysis.collectives.results import Hang
from streamprof.analysis.names import short_name
from streamprof.model import clock
from streamprof.model.notices import Code, Notice
from streamprof.model.source import Mode
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.places import pending_lane
from streamprof.net.dashboard.questions import LaneKey, Span
from streamprof.net.dashboard.times import from_origin

_MAX_PENDING = 200
_MAX_SNAPSHOTS = 100


class Process(Struct):
    pid: int
    name: str
    host: str
    rank: int
    state: str
    clock_offset_ns: int


class Snapshot(Struct):
    path: str
    reason: str
    start_ns: int
    end_ns: int


class Pending(Struct):
    """A call that has not returned, or GPU work that has not finished."""

    what: str
    name: str
    range: str
    pid: int
    tid: int
    short: str
    lane: LaneKey
    start: int
    end: int


class Status(Struct):
    server: str
    """A random id, by which a page that reconnects tells whether this is the same server."""
    title: str
    mode: Mode
    ended: bool
    pausable: bool
    paused: bool
    budget: float
    exit_status: int | None
    progress: float | None
    notices: list[str]
    notice_codes: list[str]
    """The code of each notice, in the same order."""
    recording: str | None
    origin: str
    """The epoch time that all other times count from. It is text, because it does not fit a JavaScript number."""
    extent: Span | None
    events: int
    rate: float
    lag_ns: int | None
    lost: int
    processes: list[Process]
    snapshots: list[Snapshot]
    """The latest of `snapshot_count`."""
    snapshot_count: int
    pending: list[Pending]
    """The oldest of `pending_count`."""
    pending_count: int
    hangs: list[Hang]


class StatusQuestion(Question, tag="status", frozen=True):
    answered_at_close = True

    async def answer(self, client: Client) -> Status:
        feed = client.feed
        hub, source, origin, extent = feed.hub, feed.source, feed.origin, feed.extent
        pending, processes = feed.pending(), hub.processes.values()
        notices = [*hub.notices, *([Notice(Code.SOURCE_FAILED, str(hub.error))] if hub.error else [])]
        return Status(
            server=feed.id,
            title=source.title,
            mode=source.mode,
            ended=feed.ended,
            pausable=source.changeable and not feed.ended,
            paused=source.paused or any(one.paused_since_ns and not one.budget for one in processes),
            budget=max((one.budget for one in processes), default=0),
            exit_status=source.exit_status if feed.ended else None,
            progress=source.progress,
            notices=[notice.text for notice in notices],
            notice_codes=[notice.code for notice in notices],
            recording=next(map(str, feed.archive()), None),
            origin=str(origin),
            extent=extent and (extent[0] - origin, extent[1] - origin),
            events=feed.events,
            rate=feed.rate,
            lag_ns=feed.lag_ns if source.mode == "live" and feed.moving else None,
            lost=feed.lost,
            processes=[Process(p.pid, p.name, p.host, p.rank, p.state, p.clock_offset_ns) for p in processes],
            snapshots=[
                Snapshot(one.path, one.reason, one.start_ns - origin, one.end_ns - origin)
                for one in hub.snapshots[-_MAX_SNAPSHOTS:]
            ],
            snapshot_count=len(hub.snapshots),
            pending=[
                Pending(
                    what=event.what,
                    name=event.name,
                    range=event.range,
                    pid=event.pid,
                    tid=event.tid,
                    short=short_name(event.name),
                    lane=pending_lane(event),
                    start=event.start_ns - origin,
                    end=(clock.now_ns() if feed.moving else event.end_ns) - origin,
                )
                for event in pending[:_MAX_PENDING]
            ],
            pending_count=len(pending),
            hangs=from_origin(feed.hangs(), origin),
        )


class PauseState(Struct):
    paused: bool


class PauseQuestion(Question, tag="pause", frozen=True):
    """Pauses or resumes the job's tracing."""

    paused: bool

    async def answer(self, client: Client) -> PauseState:
        return PauseState((await client.feed.source.configure({"paused": self.paused}))["paused"])
