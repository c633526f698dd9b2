"""The base of the two live sources: this process, and a launched program."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace

import anyio

from streamprof.collector.connection import Connection
from streamprof.collector.counters import Counters
from streamprof.collector.library import FILE_NAME, NVTX_INJECTION, library_path
from streamprof.collector.metrics import split_metrics
from streamprof.collector.nvml import sample_nvml
from streamprof.collector.settings import Settings
from streamprof.model import clock
from streamprof.model.errors import CaptureError
from streamprof.model.events import Gpu
from streamprof.model.notices import Code, Notice
from streamprof.model.source import Changes, Sink, Source


class LiveSource(Source):
    """Publishes the events of one or more collectors, and the GPU metrics that are sampled alongside them."""

    mode = "live"
    changeable = True

    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        clock.hold(self)
        self._settings = settings
        self._program_env = env
        self._nvml_metrics, hardware_metrics = split_metrics(settings.metrics)
        self._counters = Counters(hardware_metrics, settings, env)
        self._notices: list[Notice] = []
        self._paused_by_budget = False

    @property
    def paused(self) -> bool:
        return self._settings.paused

    @property
    def budget(self) -> float:
        return self._settings.budget

    async def start(self) -> None:
        await self._counters.start()
        await self._start()

    async def run(self, sink: Sink) -> None:
        for notice in self._notices:
            sink.notify(notice)
        async with anyio.create_task_group() as counters:
            counters.start_soon(self._counters.run, sink)
            async with anyio.create_task_group() as polling:
                polling.start_soon(sample_nvml, self._nvml_metrics, self._gpus, sink)
                await self._trace(sink)
                polling.cancel_scope.cancel()
            self._counters.stop()

    async def flush(self) -> None:
        async with anyio.create_task_group() as flushes:
            for connection in await self._connections():
                flushes.start_soon(connection.flush)
        await self._counters.flush()

    async def configure(self, changes: Changes) -> Changes:
        self._settings = self._settings.changed(changes)
        connections = await self._apply()
        if "paused" in changes and not self._in_force.paused:
            for connection in connections:
                notice = connection.last_notice
                if connection.process.paused_since_ns and notice and notice.code == Code.CANNOT_RESUME:
                    raise CaptureError(notice.text)
        return self._settings.changeable()

    async def rest(self, resting: bool) -> None:
        """Pauses or resumes for the budget. Tracing is on only while neither the budget nor the user has paused it."""
        self._paused_by_budget = resting
        await self._apply()

    async def take_switching_ns(self) -> int:
        """Returns the longest time that any process has spent on turning tracing on and off since the last call."""
        return max((connection.take_switching_ns() for connection in await self._connections()), default=0)

    def close(self) -> None:
        self._counters.close()
        clock.release(self)

    @abstractmethod
    async def _start(self) -> None: ...

    @abstractmethod
    async def _trace(self, sink: Sink) -> None:
        """Publishes what the collectors send, until the last one has disconnected."""

    @abstractmethod
    async def _connections(self) -> Iterable[Connection]: ...

    @property
    def _in_force(self) -> Settings:
        paused = self._settings.paused or self._paused_by_budget
        return replace(self._settings, paused=paused, paused_by_budget=self._paused_by_budget)

    async def _apply(self) -> list[Connection]:
        connections = list(await self._connections())
        async with anyio.create_task_group() as changes:
            for connection in connections:
                changes.start_soon(connection.apply, self._in_force)
        return connections

    async def _gpus(self) -> list[Gpu]:
        return [gpu for connection in await self._connections() for gpu in connection.process.gpus]

    def _nvtx_injection(self) -> dict[str, str]:
        """Returns the variables that make NVTX report to the collector, or none if it should not."""
        other = self._program_env.get(NVTX_INJECTION)
        if self._settings.capture.isdisjoint({"ranges", "collectives"}):
            return {}
        if other and os.path.basename(other) != FILE_NAME:
            self._notices.append(
                Notice(
                    Code.NVTX_TAKEN,
                    f"NVTX ranges go to {other}, not to streamprof. Unset {NVTX_INJECTION} to see them, and NCCL's "
                    "collectives.",
                )
            )
            return {}
        return {NVTX_INJECTION: library_path()}
