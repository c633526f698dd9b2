"""The capture options: their defaults, their validation, and the form in which the collector reads them."""

import os
import sys
import tempfile
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from streamprof.collector import ranks
from streamprof.collector.choices import Words, choose, split, unknown
from streamprof.collector.cuda_names import call_names
from streamprof.collector.library import activity_options
from streamprof.model import clock
from streamprof.model.calls import GROUP_RULES
from streamprof.model.errors import SettingsError
from streamprof.model.source import Changes

# Maps the names that users give to the collector's groups of calls.
_CALL_GROUPS = {
    "launches": ["launch"],
    "memory": ["copy", "set", "allocate", "free"],
    "sync": ["synchronize"],
    "graphs": ["graph"],
    "streams": ["stream"],
    "events": ["event"],
}
_DEFAULT_CALLS = frozenset(group for groups in _CALL_GROUPS.values() for group in groups)
_CALL_CHOICES = {
    **_CALL_GROUPS,
    "runtime": ["runtime"],
    "driver": ["driver"],
    "default": _DEFAULT_CALLS,
    "all": ["runtime", "driver"],
    "none": [],
}

_PYTHON_CAPTURE = frozenset({"stacks", "operators", "host_samples"})
_DEFAULT_CAPTURE = _PYTHON_CAPTURE | {"ranges", "collectives", "pending", "memory", "resources"}
# The options that are based on callbacks. The collector lists those that turn on CUPTI's activity records.
_CALLBACK_CAPTURE = frozenset({"ranges", "collectives", "pending", "resources", "sync_points"})

_LIMITS = {
    "budget": (0.0001, 0.5),
    "queue_bytes": (1 << 12, 1 << 40),
    "flush_interval": (0.001, 1),
    "sample_interval": (0.0001, 1),
    "host_sample_interval": (0.001, 1),
    "device_buffer_bytes": (1 << 16, 1 << 32),
    "device_buffer_limit": (1, 1 << 16),
}


class Options(Changes, total=False):
    """The keyword arguments of `profile()`, `launch()` and `capture()` that choose what is traced, and how.

    `calls`, `capture`, `enter_exit` and `paused` can also be changed while running. An unknown option, or a value out
    of range, raises `SettingsError`. docs/capture.md has the details.
    """

    graphs: Literal["nodes", "whole"]
    """How CUDA graphs are traced: "nodes", the default, times each kernel; "whole" gives one `Graph` for each replay.

    "whole" costs far less. It must begin before the program first uses a GPU, and cannot be paused or detached.
    """
    metrics: bool | Words
    """The GPU metrics to sample, by name, or True for the default ones. None are sampled by default."""
    sample_interval: float
    """The seconds between samples of hardware counters. The default is 0.01."""
    host_sample_interval: float
    """The mean seconds between samples of each Python thread's stack. The default is 0.01."""
    queue_bytes: int
    """The memory for unsent events in each traced process, 64 MiB by default. Further events are counted as lost."""
    flush_interval: float
    """The seconds between requests to CUPTI for its finished records. The default is 0.01."""
    per_thread_buffers: bool
    """Whether each thread has its own CUPTI buffers. By default, threads share one only while reading ahead."""
    device_buffer_bytes: int
    """The size of each of CUPTI's buffers on the GPU. When they are all full, work arrives untimed."""
    device_buffer_limit: int
    """The maximum number of those buffers in each context."""
    detach: bool
    """Whether to finalize CUPTI at each pause and at the end, which restores the speed of launches.

    It is off by default, because a launch at that very moment can crash the program: see docs/safety.md.
    """
    budget: float
    """The share of the program's time that tracing may cost, such as 0.01. Tracing then runs in windows."""
    read_ahead: bool
    """Whether to send finished work from buffers that CUPTI still holds, which cuts its delay. On by default."""
    pending_work: bool
    """Whether `Pending` events name unfinished GPU work, as well as calls. On by default."""
    watch_torch_profiler: bool
    """Whether to warn when torch.profiler is refused because streamprof holds CUPTI. On by default."""


@dataclass(frozen=True)
class Settings:
    calls: frozenset[str] = _DEFAULT_CALLS
    capture: frozenset[str] = _DEFAULT_CAPTURE
    enter_exit: bool = False
    paused: bool = False
    paused_by_budget: bool = False
    detach: bool = False
    budget: float = 0.0
    graphs: str = "nodes"
    metrics: tuple[str, ...] = ()
    sample_interval: float = 0.01
    host_sample_interval: float = 0.01
    queue_bytes: int = 64 << 20
    flush_interval: float = 0.01
    per_thread_buffers: bool | None = None
    device_buffer_bytes: int = 0
    device_buffer_limit: int = 0
    read_ahead: bool = True
    pending_work: bool = True
    watch_torch_profiler: bool = True
    spill_bytes: int = 0
    """The size limit of the temporary file that takes unsent events once a quarter of `queue_bytes` is in use."""

    @staticmethod
    def of(options: Options) -> "Settings":
        rest: dict[str, Any] = dict(options)
        for name in rest.keys() - Options.__optional_keys__:
            raise unknown("options", name, Options.__optional_keys__, "See docs/capture.md.")
        for name, (least, most) in _LIMITS.items():
            if name in rest and not (isinstance(rest[name], Real) and least <= rest[name] <= most):
                raise SettingsError(f"{name} must be from {least} to {most}, not {rest[name]!r}")
        if rest.get("graphs", "nodes") not in ("nodes", "whole"):
            raise unknown("graphs", str(rest["graphs"]), ["nodes", "whole"], "Choose nodes or whole.")
        changes: Any = {name: rest.pop(name) for name in Changes.__optional_keys__ & rest.keys()}
        metrics = rest.pop("metrics", False) or ()
        return Settings(metrics=tuple(split("default" if metrics is True else metrics)), **rest).changed(changes)

    def changed(self, changes: Changes) -> "Settings":
        for name in changes.keys() - Changes.__optional_keys__:
            raise SettingsError(f"{name} cannot change while running; calls, capture, enter_exit and paused can")
        calls, capture = self.calls, self.capture
        if "calls" in changes:
            calls = choose("calls", changes["calls"], calls, _CALL_CHOICES, call_names())
        if "capture" in changes:
            known = _PYTHON_CAPTURE | _CALLBACK_CAPTURE | activity_options()
            groups = {"default": _DEFAULT_CAPTURE, "all": known - {"unified_memory"}, "none": frozenset()}
            capture = choose("capture", changes["capture"], capture, groups, known)
        enter_exit, paused = changes.get("enter_exit", self.enter_exit), changes.get("paused", self.paused)
        if self.graphs == "whole" and (paused or self.detach or self.budget):
            action = "be paused" if paused else "keep to a budget" if self.budget else "be detached"
            raise SettingsError(
                f"tracing of whole graphs cannot {action}, because a graph that is built while it is off could crash "
                "the program or be missed. For that, trace graphs by their nodes, which is the default."
            )
        return replace(self, calls=calls, capture=capture, enter_exit=bool(enter_exit), paused=bool(paused))

    def changeable(self) -> Changes:
        """Returns the settings that can change while running, in the form that `configure` takes."""
        groups = [name for name, members in _CALL_GROUPS.items() if self.calls.issuperset(members)]
        calls = groups + sorted(self.calls - _DEFAULT_CALLS)
        return {"calls": calls, "capture": sorted(self.capture), "enter_exit": self.enter_exit, "paused": self.paused}

    def changeable_lines(self) -> list[str]:
        return [
            f"calls {' '.join(self.calls)}",
            f"kinds {' '.join(self.capture)}",
            f"enter_exit {int(self.enter_exit)}",
            f"paused {int(self.paused)}",
            f"paused_by_budget {int(self.paused_by_budget)}",
        ]

    def lines(self) -> list[str]:
        """Returns the lines of "key value" that native/common/settings.cpp parses."""
        return [
            f"queue_bytes {int(self.queue_bytes)}",
            f"flush_interval_ms {round(self.flush_interval * 1000)}",
            f"host_sample_interval_ns {round(self.host_sample_interval * 1e9)}",
            *([] if self.per_thread_buffers is None else [f"per_thread_buffers {int(self.per_thread_buffers)}"]),
            f"device_buffer_bytes {int(self.device_buffer_bytes)}",
            f"device_buffer_limit {int(self.device_buffer_limit)}",
            f"detach {int(bool(self.detach or self.budget))}",
            f"budgeted {int(bool(self.budget))}",
            f"graphs {self.graphs}",
            f"clock_offset_ns {clock.offset_ns()}",
            *([f"spill_bytes {self.spill_bytes}", f"spill_folder {tempfile.gettempdir()}"] if self.spill_bytes else []),
            f"rank_variables {' '.join(ranks.VARIABLES)}",
            f"worker_exit_script {Path(__file__).with_name('worker_exit.py')}",
            f"watch_torch_profiler {int(bool(self.watch_torch_profiler))}",
            f"pending_work {int(bool(self.pending_work))}",
            f"read_ahead {int(bool(self.read_ahead))}",
            f"read_ahead_trial {os.environ.get('STREAMPROF_READ_AHEAD_TRIAL') == '1':d}",
            *(f"group_rule {pattern} {group}" for pattern, group in GROUP_RULES.items()),
            *self.changeable_lines(),
        ]

    def for_this_python(self) -> bytes:
        """Returns the encoded lines, with the folders in which this interpreter's own CUPTI wheel may be."""
        return os.fsencode("\n".join([*self.lines(), *(f"package_dir {folder}" for folder in sys.path if folder)]))
