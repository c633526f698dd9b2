"""The stacks of the Now tab: of each unfinished call or launch, and the latest of each Python thread."""

import anyio
from msgspec import Struct

from streamprof.analysis.lines import describe_reason
from streamprof.analysis.names import short_site
from streamprof.analysis.results import IdleReason
from streamprof.model import clock, stacks
from streamprof.model.events import Pending
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.frames import StackFrame, shortened, stack_for_page
from streamprof.net.dashboard.questions import LaneKey
from streamprof.timeline.marks import PYTHON, Lane, shown_reason
from streamprof.timeline.threads import ENDED_AFTER_NS, Thread, ThreadKey

_MAX_STACKS = 200


class ThreadStack(Struct):
    lane: LaneKey
    pid: int
    tid: int
    worker: int
    """The pid of the untraced child process that it is in, or -1."""
    site: str
    """It has no folders, and is empty if the stack has only the framework's frames."""
    doing: str
    start: int
    """When it arrived at this stack."""
    end: int
    stale: bool
    """Whether the source is running but sampling has stopped, so that the thread may be elsewhere by now."""
    stack: list[StackFrame]


class PendingStack(Struct):
    """The stack of the `Pending` that has the same `what`, `pid`, `tid` and `start`."""

    what: str
    pid: int
    tid: int
    start: int
    stack: list[StackFrame]


class Stacks(Struct):
    pending: list[PendingStack]
    threads: list[ThreadStack]
    """The first of `thread_count`. Main threads come first, and those that only wait come last."""
    thread_count: int


class StacksQuestion(Question, tag="stacks", frozen=True):
    answered_at_close = True

    async def answer(self, client: Client) -> Stacks:
        feed = client.feed
        gone = {one.pid for one in feed.hub.processes.values() if feed.moving and one.state != "running"}
        return await anyio.to_thread.run_sync(_stacks, feed, feed.pending(), gone, limiter=feed.quick)


def _stacks(feed: Feed, pending: list[Pending], gone: set[int]) -> Stacks:
    threads = sorted(
        ((key, thread) for key, thread in feed.threads.latest().items() if key.pid not in gone),
        key=lambda item: (not item[0].is_main, item[1].only_waits, item[0].worker >= 0, item[0]),
    )
    return Stacks(
        [
            PendingStack(one.what, one.pid, one.tid, one.start_ns - feed.origin, stack_for_page(one.stack))
            for one in pending[:_MAX_STACKS]
            if one.stack
        ],
        [_thread_stack(feed, *item) for item in threads[:_MAX_STACKS]],
        len(threads),
    )


def _thread_stack(feed: Feed, key: ThreadKey, thread: Thread) -> ThreadStack:
    activity = thread.activity
    return ThreadStack(
        Lane(key.pid, PYTHON, key.tid, key.worker),
        *key,
        site=shortened(short_site(activity.site)),
        doing=shortened(
            describe_reason(IdleReason(shown_reason(activity.reason, in_worker=key.worker >= 0), 0, activity.gil_site))
        ),
        start=thread.since_ns - feed.origin,
        end=thread.end_ns - feed.origin,
        stale=feed.moving and thread.end_ns < clock.now_ns() - ENDED_AFTER_NS,
        stack=stack_for_page(stacks.decode(activity.stack)),
    )
