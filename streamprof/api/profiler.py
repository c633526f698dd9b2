"""The public methods of a profiler."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar, Unpack, overload

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.part import PartAnalysis
from streamprof.analysis.report import Report
from streamprof.analysis.triggers import Predicate
from streamprof.api.lifecycle import Lifecycle
from streamprof.collector.inprocess import ThisProcess
from streamprof.formats.sources import FileSource
from streamprof.hub.mailbox import DEFAULT_CAPACITY, Overflow
from streamprof.hub.store import DEFAULT_HISTORY_BYTES, MIN_HISTORY_BYTES
from streamprof.hub.subscription import Inbox, Subscription
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError, ServeError, SubscriberError
from streamprof.model.events import Event, Process, Trait, kinds_with
from streamprof.model.filters import Conditions, Filter
from streamprof.model.notices import Notice
from streamprof.model.source import Changes, Source
from streamprof.subscribers.analyzer import Analyzer
from streamprof.subscribers.base import Worker
from streamprof.subscribers.exporter import Exporter
from streamprof.subscribers.handler import Handler
from streamprof.subscribers.keeper import StoreKeeper
from streamprof.subscribers.recorder import Recorder
from streamprof.subscribers.steps import WithSteps
from streamprof.subscribers.trigger import Trigger
from streamprof.subscribers.windows import WindowStream

if TYPE_CHECKING:
    from streamprof.net.dashboard.feed import Feed
    from streamprof.net.nats.publisher import Publisher

E = TypeVar("E", bound=Event)
W = TypeVar("W", bound=Worker)


class Profiler(Lifecycle):
    """A running stream of events. Get one from `profile()`, `launch()` or `open()`."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._recorders: list[Recorder] = []
        self._publishers: list[Publisher] = []
        self._keeper: StoreKeeper | None = None
        self._feed: Feed | None = None

    @property
    def lost(self) -> int:
        """How many events were dropped before they reached any subscriber, or on their way to a recording or broker."""
        recorded = sum(recorder.lost for recorder in self._recorders)
        return self._hub.lost + recorded + sum(publisher.lost for publisher in self._publishers)

    @property
    def notices(self) -> tuple[str, ...]:
        """Messages about what has limited the capture. Each is also logged once, as a warning of "streamprof"."""
        return tuple(notice.text for notice in self._hub.notices)

    @property
    def coded_notices(self) -> tuple[Notice, ...]:
        """The same notices, each with a stable `code` that programs can test."""
        return tuple(self._hub.notices)

    @property
    def failures(self) -> tuple[SubscriberError, ...]:
        """An error for each subscriber that has stopped early, such as a recording. Each is among the notices too."""
        return tuple(self._hub.failures)

    @property
    def origin_ns(self) -> int | None:
        """The stream's first timestamp, or None before there is one. The dashboard and the commands count from it."""
        return self._hub.origin_ns

    @property
    def progress(self) -> float | None:
        """The share of a file that has been read, from 0 to 1. It is None for a live source."""
        return self._source.progress

    @property
    def processes(self) -> tuple[Process, ...]:
        """The current state of each traced process."""
        return tuple(self._hub.processes.values())

    @overload
    def events(
        self, *kinds: type[E], buffer: int = ..., overflow: Overflow = ..., **conditions: Unpack[Conditions]
    ) -> Subscription[E]: ...
    @overload
    def events(
        self, *kinds: type[Event] | str, buffer: int = ..., overflow: Overflow = ..., **conditions: Unpack[Conditions]
    ) -> Subscription[Event]: ...
    def events(
        self,
        *kinds: type[Event] | str,
        buffer: int = DEFAULT_CAPACITY,
        overflow: Overflow = "drop_oldest",
        **conditions: Unpack[Conditions],
    ) -> Subscription[Event]:
        """Subscribes to events: those from now on, or all those of a file.

        Args:
            kinds: Event classes, or their `kind` strings. With none, every kind matches.
            buffer: The most events that may wait to be read.
            overflow: What a live source does when the buffer is full: "drop_oldest", "drop_newest" or "raise".
            conditions: What an event's fields must be, as for `Filter`.

        Returns:
            An async iterator over the matching events.

        Raises:
            ValueError: If a kind, `buffer` or `overflow` is not valid.
            TypeError: If a condition is unknown, or has the wrong type.
        """
        return Subscription(self._subscribe(Filter(*kinds, **conditions), buffer, overflow), iter)

    def batches(
        self,
        *kinds: type[Event] | str,
        buffer: int = DEFAULT_CAPACITY,
        overflow: Overflow = "drop_oldest",
        **conditions: Unpack[Conditions],
    ) -> Subscription[Batch[Event]]:
        """Subscribes like `events`, but returns an iterator over batches, each of one kind, in numpy columns."""
        return Subscription(
            self._subscribe(Filter(*kinds, **conditions), buffer, overflow), lambda batch: iter([batch])
        )

    def _subscribe(self, filter: Filter, buffer: int, overflow: Overflow) -> Inbox:
        if filter.names_steps:
            return WithSteps(self._hub.subscribe(Filter(), buffer, overflow), filter, live=not self._is_file)
        return self._hub.subscribe(filter, buffer, overflow)

    async def flush(self) -> None:
        """Waits until all GPU work submitted so far has finished and is in the subscriptions' buffers.

        It blocks neither the loop nor the program, and synchronises nothing. On a file, it waits until the end has
        been read and recordings, triggers and publishers have finished.
        """
        if self._is_file:
            await self._supervisor.join("output")
            await self._hub.wait_for_end()
        elif self._started:
            await self._source.flush()

    async def configure(self, **changes: Unpack[Changes]) -> Changes:
        """Changes what a live program's processes capture, and returns all the options that now apply.

        Raises:
            SettingsError: If an option is not valid, or the source is not a live program.
            CaptureError: If a process cannot make the change.
            ClosedError: If the block has ended.
        """
        self._require_open()
        return await self._source.configure(changes)

    async def pause(self) -> None:
        """Stops tracing in all the program's processes, and leaves CUPTI free for other profilers.

        It first waits up to ten seconds for GPU work that is running. The paused span is never counted as idle.

        Raises:
            SettingsError: If the source is not a live program.
        """
        await self.configure(paused=True)

    async def resume(self) -> None:
        """Restarts tracing after a pause.

        Raises:
            CaptureError: If a process cannot trace, as when another profiler holds CUPTI.
            SettingsError: If the source is not a live program.
        """
        await self.configure(paused=False)

    def on(
        self,
        filter: Filter | type[E] | str,
        handler: Callable[[E], Awaitable[object] | None],
        *,
        buffer: int = DEFAULT_CAPACITY,
    ) -> Handler:
        """Calls a function on the loop for each matching event in turn, until the block ends.

        Each handler has its own buffer, so one that is slow or raises affects no other. On a file, `wait()` and the end
        of the block wait until it has had every event.

        Args:
            filter: A `Filter`, an event class or a `kind` string.
            handler: A plain or async function of one event.
            buffer: The most events that may wait for the handler.

        Returns:
            The running handler, which counts its `lost` events and its `errors`. Its `close()` removes it.

        Raises:
            TypeError: If `handler` is not callable.
            ClosedError: If the block has ended.
        """
        self._require_open()
        filter = filter if isinstance(filter, Filter) else Filter(filter)
        return self._supervisor.start(Handler(self._hub, filter, handler, buffer))

    async def wait(self) -> None:
        """Waits for the end of the stream: a file's last event, or a launched program's.

        It also waits for recordings, triggers and publishers to finish, and on a file for handlers.

        Raises:
            StreamprofError: The source's error, if the source has failed.
            SubscriberError: Once for each background subscriber that has failed.
        """
        if self._is_file:
            await self._supervisor.join("output", "handler")
        await self._hub.wait_for_end()
        await self._supervisor.join("output")
        if self._hub.error:
            self._source_error_raised = True
            raise self._hub.error
        self._supervisor.raise_failure()

    async def record(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, max_bytes: int | None = None
    ) -> None:
        """Starts recording every event from now on, or all those of a file. The end of the block completes it.

        Args:
            path: The `.arrows` file to write.
            overwrite: Whether to replace an existing recording.
            max_bytes: If given, `path` becomes a folder that holds the latest events in about this much disk space.

        Raises:
            RecordingError: If the path cannot be written, exists without `overwrite`, or is being read.
            ClosedError: If the block has ended.
        """
        self._require_open()
        if self._source.reads(path):
            raise RecordingError(f"cannot record to {path}, which is being read. Choose another name.")
        inside = isinstance(self._source, ThisProcess)
        recorder = Recorder(self._hub, path, inside_program=inside, has_started=lambda: self._started)
        await recorder.create(overwrite, max_bytes)
        self._recorders.append(self._supervisor.start(recorder))

    async def export(
        self,
        path: str | os.PathLike[str],
        *kinds: type[Event] | str,
        overwrite: bool = False,
        **conditions: Unpack[Conditions],
    ) -> list[str]:
        """Writes the matching events up to the end of the stream, and returns the paths of the files written.

        Args:
            path: The file to write. Its extension chooses the format, and "{rank}" in it makes a file for each rank.
            kinds: Event classes, or their `kind` strings. With none, every kind matches.
            overwrite: Whether to replace existing files.
            conditions: What an event's fields must be, as for `Filter`.

        Raises:
            RecordingError: If a file cannot be written. A failed export leaves no file.
            StreamprofError: The source's error, if the source has failed.
            ClosedError: If the block has ended.
        """
        self._require_open()
        filter = Filter(*kinds_with(Trait.CONTROL), *(kinds or [Event]), **conditions)
        return await Exporter(self._hub, self._source, filter, os.fspath(path), overwrite).export()

    def analyze(self, *, since_ns: int | None = None, until_ns: int | None = None) -> Analyzer:
        """Returns the running analysis of a whole file, or of every event since this or `serve` was first called.

        Args:
            since_ns: With `until_ns`, a span of epoch time. Given either, it starts a new analysis of that span alone.

        Raises:
            ClosedError: If the block ended before the analysis was started.
        """
        if (since_ns, until_ns) != (None, None):
            return self._start_analyzer(PartAnalysis(since_ns or 0, (1 << 63) - 1 if until_ns is None else until_ns))
        self._analyzer = self._analyzer or self._start_analyzer(Analysis())
        return self._analyzer

    def _start_analyzer(self, analysis: Analysis) -> Analyzer:
        self._require_open()
        analyzer = Analyzer(self._hub, self._source, analysis)
        self._tasks.spawn(analyzer.run)
        return analyzer

    def windows(self, seconds: float = 1.0, *, patience: float = 1.5) -> AsyncIterator[Report]:
        """Returns an async iterator over a report for each window of time, from now on or of a whole file.

        The windows' totals add up to those of the whole run.

        Args:
            seconds: The length of a window.
            patience: How many seconds a live window waits for running work, which it then counts as busy time.

        Raises:
            ValueError: If `seconds` is not from 0.001 to 86,400.
        """
        return WindowStream(self._hub, self._source, seconds, patience)

    async def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        token: str | None = None,
        allow_hosts: Sequence[str] = (),
        history_bytes: int = DEFAULT_HISTORY_BYTES,
        cert: str | None = None,
        key: str | None = None,
    ) -> str:
        """Serves the dashboard, the event stream and the metrics until the block ends.

        Args:
            host: The address to listen on.
            port: The port, or 0 for any free one.
            token: The secret that clients must give. The default is `STREAMPROF_TOKEN`, or else a random one.
            allow_hosts: Other names by which browsers may reach the server, such as a proxy's.
            history_bytes: The memory for recent events, which the timeline, stream clients and snapshots share. With
                several servers, the largest value applies. A value below the default is exceeded, up to the default,
                for the events that a trigger or a stream client may still need.
            cert: A PEM certificate, to serve with TLS.
            key: Its private key, if that is a separate file.

        Returns:
            The dashboard's address, with the token.

        Raises:
            ServeError: If it cannot listen, or an argument is not valid.
            ClosedError: If the block has ended.
        """
        from streamprof.net.dashboard.feed import Feed
        from streamprof.net.server import Server

        self._require_open()
        if history_bytes < MIN_HISTORY_BYTES:
            raise ServeError(f"the history needs at least {MIN_HISTORY_BYTES:,} bytes, not {history_bytes:,}")
        if not (self._feed and self._feed.usable):
            self._analyzer = self._analyzer or self._start_analyzer(Analysis(sliced=self._is_file))
            self._feed = Feed(self._hub, self._source, self._analyzer, self._get_keeper(), self._archive)
        (feed := self._feed).add_server(history_bytes)
        try:
            server = Server(feed, host, token, allow_hosts)
            url = await server.listen(port, cert, key)
        except BaseException:
            feed.remove_server(history_bytes)
            raise
        self._start_once(feed.keeper)
        self._start_once(feed)
        self._tasks.spawn(lambda: server.run(until=self._closing))
        return url

    def trigger(
        self,
        predicate: Predicate,
        *,
        to: str | os.PathLike[str],
        before: float = 5,
        after: float = 1,
        cooldown: float = 30,
        max_bytes: int = 1_000_000_000,
    ) -> Trigger:
        """Saves a recording of the seconds around each event that matches a predicate.

        Args:
            predicate: A rule such as "range:step>3x", a `Filter`, a function of an event, or a list of those.
            to: The folder for the snapshots.
            before: How many seconds before the event's start to save.
            after: How many seconds after the event's end to save.
            cooldown: For how many seconds after an event to ignore further matches.
            max_bytes: The disk space for the folder's snapshots. The oldest are removed to stay under it.

        Returns:
            The running trigger, which lists its `snapshots`.

        Raises:
            SettingsError: If a rule or a number is not valid.
            RecordingError: If the folder cannot be written.
            ClosedError: If the block has ended.
        """
        self._require_open()

        def get_keeper() -> StoreKeeper:
            return self._start_once(self._get_keeper())

        trigger = Trigger(
            self._hub, self._source, get_keeper, predicate, os.fspath(to), before, after, cooldown, max_bytes
        )
        return self._supervisor.start(trigger)

    def publish(
        self, broker: str, job: str, *, ranks: Collection[int] | None = (0,), host: str | None = None
    ) -> "Publisher":
        """Sends a summary of each GPU every second, and every event of some ranks, to a NATS broker.

        It connects, and reconnects, in the background. What the broker misses or refuses is counted as lost.

        Args:
            broker: The broker's address, such as "nats://HOST:4222".
            job: The name under which viewers find the job.
            ranks: The ranks whose events are all sent, or None for every rank.
            host: This machine's name. The default is its host name.

        Returns:
            The running publisher, which has the run's `address` and the counts `lost` and `unconfirmed`.

        Raises:
            SettingsError: If the address or the job's name is not valid.
            ClosedError: If the block has ended.
        """
        from streamprof.net.nats.publisher import Publisher

        self._require_open()
        publisher = self._supervisor.start(Publisher(self._hub, self._source, broker, job, ranks, host))
        self._publishers.append(publisher)
        return publisher

    def _archive(self) -> Sequence[str]:
        """Returns the files that hold this stream's past events."""
        if isinstance(self._source, FileSource) and self._source.mode == "file":
            return self._source.paths
        return [recorder.path for recorder in self._recorders[:1]]

    def _get_keeper(self) -> StoreKeeper:
        """Returns the subscriber that fills the store of recent events. It is made on first use, and not started."""
        if not (self._keeper and self._keeper.usable):
            self._keeper = StoreKeeper(self._hub)
        return self._keeper

    def _start_once(self, service: W) -> W:
        if service not in self._supervisor.with_role("service"):
            self._supervisor.start(service)
        return service
