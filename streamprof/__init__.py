"""An asyncio-native, event-streaming CUDA profiler."""

from streamprof.hub.subscription import Subscription
from streamprof.model.batch import Batch
from streamprof.model.errors import (
    CaptureError,
    ClosedError,
    LaunchError,
    RecordingError,
    ServeError,
    StreamprofError,
    SubscriptionOverflow,
)
from streamprof.model.events import ApiCall, Event, Gpu, GpuWork, Kernel, Loss, Memcpy, Memset, Process
from streamprof.profiler import LaunchedProfiler, Profiler, launch, open, profile

__all__ = [
    "ApiCall",
    "Batch",
    "CaptureError",
    "ClosedError",
    "Event",
    "Gpu",
    "GpuWork",
    "Kernel",
    "LaunchError",
    "LaunchedProfiler",
    "Loss",
    "Memcpy",
    "Memset",
    "Process",
    "Profiler",
    "RecordingError",
    "ServeError",
    "StreamprofError",
    "Subscription",
    "SubscriptionOverflow",
    "launch",
    "open",
    "profile",
]
