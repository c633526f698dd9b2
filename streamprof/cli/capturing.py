"""The options that choose what is captured. An option that is not given takes the library's default."""

from typing import Annotated, Any

import typer

_TUNING = "Tuning"
_UNDOCUMENTED = "Features that read undocumented state of CUPTI or PyTorch (all on by default)"


def _option(help: str, *names: str, metavar: str | None = None, panel: str = "What to capture") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


Calls = Annotated[
    list[str] | None,
    _option(
        "The CUDA API calls to time, separated by commas: default, launches, memory, sync, graphs, streams, events, "
        "runtime, driver, all, none, or names such as cudaMalloc. +NAME adds to the current choice, and -NAME "
        "removes from it.",
        metavar="LIST",
    ),
]
Capture = Annotated[
    list[str] | None,
    _option(
        "What to capture besides GPU work and API calls, separated by commas: stacks (the Python stack of each call), "
        "operators (its PyTorch operator), host_samples (samples of every Python thread), ranges, "
        "collectives (NCCL's), "
        "pending, memory, resources (these eight are on by default), sync, sync_points, overhead, unified_memory, all "
        "or none. +NAME adds to the current choice, and -NAME removes from it.",
        metavar="LIST",
    ),
]
Graphs = Annotated[
    str | None,
    _option(
        "How to trace CUDA graphs: nodes times each kernel, and is the default. whole gives one event for each replay, "
        "which costs far less, and cannot be paused.",
        metavar="nodes|whole",
    ),
]
EnterExit = Annotated[
    bool | None, _option("Report each API call twice: as it starts, and as it returns.", "--enter-exit/--no-enter-exit")
]
Paused = Annotated[
    bool, _option("Start with tracing off. Turn it on in the dashboard, or with `streamprof resume`.", "--paused")
]
Detach = Annotated[
    bool,
    _option(
        "Shut CUPTI down at each pause, so that the paused job runs at full speed. A launch at that moment can crash "
        "the job.",
        "--detach",
    ),
]
Budget = Annotated[
    str | None,
    _option(
        "Trace only in short windows, so that the job slows down by about this much, such as 1%. Implies --detach.",
        metavar="PERCENT",
    ),
]
Metrics = Annotated[
    bool, _option("Sample the default GPU metrics: SM, tensor and DRAM activity, power, clocks and more.", "--metrics")
]
Metric = Annotated[
    list[str] | None, _option("Sample this GPU metric. `streamprof metrics` lists them. Repeatable.", metavar="NAME")
]
SampleInterval = Annotated[
    float | None, _option("The time between samples of hardware counters.", metavar="SECONDS", panel=_TUNING)
]
HostSampleInterval = Annotated[
    float | None,
    _option(
        "The time between samples of each Python thread's stack, 0.01 by default.", metavar="SECONDS", panel=_TUNING
    ),
]
QueueBytes = Annotated[
    int | None,
    _option(
        "Memory in each process for events that wait to be sent. Raise it if events are lost.",
        metavar="BYTES",
        panel=_TUNING,
    ),
]
FlushInterval = Annotated[
    float | None, _option("How often each process sends its events.", metavar="SECONDS", panel=_TUNING)
]
PerThreadBuffers = Annotated[
    bool | None,
    _option(
        "Give each thread its own CUPTI buffers, or make all threads share one.",
        "--per-thread-buffers/--one-buffer",
        panel=_TUNING,
    ),
]
DeviceBufferBytes = Annotated[
    int | None, _option("The size of each of CUPTI's buffers in GPU memory.", metavar="BYTES", panel=_TUNING)
]
DeviceBufferLimit = Annotated[
    int | None, _option("The maximum number of CUPTI device buffers per context.", metavar="COUNT", panel=_TUNING)
]
ReadAhead = Annotated[
    bool | None,
    _option(
        "Read finished work from buffers that CUPTI has not yet returned. Without it, events are delayed by long "
        "kernels.",
        "--read-ahead/--no-read-ahead",
        panel=_UNDOCUMENTED,
    ),
]
PendingWork = Annotated[
    bool | None,
    _option(
        "Look for unfinished work in buffers that CUPTI has not yet returned. Without it, a stuck kernel is not named.",
        "--pending-work/--no-pending-work",
        panel=_UNDOCUMENTED,
    ),
]
WatchTorchProfiler = Annotated[
    bool | None,
    _option(
        "Check in PyTorch's memory whether torch.profiler has started, in order to explain why it sees no kernels.",
        "--watch-torch-profiler/--no-watch-torch-profiler",
        panel=_UNDOCUMENTED,
    ),
]


def given(**options: Any) -> Any:
    """Returns only the options that the user gave."""
    return {name: value for name, value in options.items() if value not in (None, [])}
