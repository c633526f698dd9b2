"""What a Python stack says: the user's line, the stage of training, and what a thread was waiting for."""

import re
import sys
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import msgspec

from streamprof.model.events import Frame, Stack

NO_STACK = "[]"
"""How an empty stack is stored in a batch's `stack` column."""
MAX_FRAMES = 256
"""A deeper stack keeps half this many frames from each end, with `OMITTED` between them."""
OMITTED = Frame("<omitted>", 0, "…")
REASONS = {
    "dataloader": "waiting for a DataLoader",
    "gc": "collecting garbage",
    "compile": "compiling",
    "import": "importing",
    "io": "saving or other I/O",
    "sleep": "sleeping",
    "gil": "waiting for the GIL",
    "wait": "waiting for a lock or another process",
    "python": "running Python",
    "sync": "synchronizing",
    "cuda_call": "inside a CUDA call",
    "queued": "launched, and not yet started",
    "host": "in the host's own code",
    "tracing": "tracing's own cost",
    "unknown": "not seen",
}
"""Why a GPU was idle, in words. Those up to "python" come from samples. A line never has one of the last three."""

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python3\.\d+t?/")
# These match wherever the package is, since it may have been built from source.
_FRAMEWORK = re.compile(
    r"(?:^|/)(?:torch/(?:_\w+|accelerator|amp|autograd|backends|cuda|distributed|functional|fx|library|nn|optim|overrides"
    r"|profiler|serialization|storage|utils)[/.]|jax/_src/|streamprof/(?:api|collector)/|torchinductor_[^/]*/)"
)
_FRAMEWORK_PACKAGES = frozenset(
    ["cuda", "cupy", "cupyx", "functorch", "jax", "jaxlib", "numpy", "nvtx", "streamprof", "torch", "triton"]
)
# torch.profiler removes the folders of sys.path from file names, so in its traces only a name can tell a library.
_COMMON_LIBRARIES = frozenset(
    "PIL accelerate datasets deepspeed diffusers einops flash_attn lightning lightning_fabric megatron pandas peft "  # noqa: SIM905
    "pytorch_lightning ray safetensors sglang timm tokenizers torchaudio torchmetrics torchvision tqdm transformers "
    "trl vllm xformers".split()
)
# Python's names for code that the user typed. Any other name in angle brackets is generated or frozen code.
_TYPED_IN = ("<stdin>", "<python-input-", "<ipython-input-")

_REASON_FILES = {
    "compile": re.compile(
        r"(?:^|/)(?:torch/_dynamo/convert_frame|torch/_inductor/(?:compile_fx|async_compile|runtime/benchmarking)"
        r"|triton/compiler/compiler|triton/testing|jax/_src/compiler|cupy/cuda/compiler|torch/utils/cpp_extension)\.py$"
    ),
    "dataloader": re.compile(r"(?:^|/)torch/utils/data/dataloader\.py$"),
    "import": re.compile(r"^<frozen importlib\._bootstrap"),
    "io": re.compile(
        r"(?:^|/)(?:torch/serialization\.py$|torch/distributed/checkpoint/|safetensors/|torch/utils/tensorboard/"
        r"|python3\.\d+/logging/__init__\.py$|wandb/sdk/wandb_run\.py$)"
    ),
}
_WORKER_FILE, _FETCH_FILE = "torch/utils/data/_utils/worker.py", "torch/utils/data/_utils/fetch.py"
_STAGES = {
    "forward": re.compile(r"(?:^|/)torch/nn/modules/module\.py:_call_impl$"),
    "backward": re.compile(r"(?:^|/)torch/autograd/(?:__init__\.py:(?:backward|grad)|graph\.py:_engine_run_backward)$"),
    "optimizer": re.compile(r"(?:^|/)torch/optim/(?!lr_scheduler)"),
}

_decode = msgspec.json.Decoder(Stack).decode


class Owner(IntEnum):
    """Whose code a file is. A stack's site is its innermost frame of the lowest owner, but never the framework's."""

    USER = 0
    LIBRARY = 1
    FRAMEWORK = 2


class Located(NamedTuple):
    """A stack as a batch stores it, with what follows from it."""

    text: str
    site: str
    stage: str


def encode(frames: Iterable[Frame]) -> str:
    """Returns the text that a batch's `stack` column holds for these frames, which must be outermost first."""
    stack = tuple(frames)
    if len(stack) > MAX_FRAMES + 1:
        stack = (*stack[: MAX_FRAMES // 2], OMITTED, *stack[-MAX_FRAMES // 2 :])
    return msgspec.json.encode(stack).decode()


@lru_cache(maxsize=1024)
def decode(text: str) -> Stack:
    """Returns the frames of a value of a `stack` column, or no frames if it is malformed."""
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return ()


def locate(stack: Stack) -> Located:
    """Works out the columns of an event that has this stack."""
    frame = site_frame(stack)
    return Located(encode(stack), f"{frame.file}:{frame.line}" if frame else "", stage_of(stack))


def site_frame(stack: Stack) -> Frame | None:
    """Returns the innermost frame in the user's own code, or else the innermost outside the framework, or None."""
    frame = min(reversed(stack), key=lambda frame: owner_of(frame.file), default=None)
    return frame if frame and owner_of(frame.file) != Owner.FRAMEWORK else None


def library_frame(stack: Stack) -> Frame | None:
    """Returns the innermost frame of a library that the user's code called, or None.

    What a compiler or an import runs in turn, such as SymPy, does not count.
    """
    found = None
    for frame in takewhile(lambda frame: owner_of(frame.file) != Owner.USER, reversed(stack)):
        if _reason_marked(frame.file) in ("compile", "import"):
            found = None
        elif not found and owner_of(frame.file) == Owner.LIBRARY:
            found = frame
    return found if found and any(owner_of(frame.file) == Owner.USER for frame in stack) else None


def within_package(path: str) -> str:
    """Returns the part of a path after site-packages, or "" if it is not in an installed package."""
    return path[installed.end() :] if (installed := _INSTALLED.match(path)) else ""


@lru_cache(maxsize=16_384)
def owner_of(file: str) -> Owner:
    """Judges by the file's name alone. No file is ever opened."""
    if file.startswith("<"):
        # `python -c` and `exec` both call their code "<string>", so it counts only if there is nothing better.
        return Owner.USER if file.startswith(_TYPED_IN) else Owner.LIBRARY if file == "<string>" else Owner.FRAMEWORK
    if not file or _FRAMEWORK.search(file):
        return Owner.FRAMEWORK
    installed = within_package(file)
    package = (installed or file).partition("/")[0].removesuffix(".py")
    if package in _FRAMEWORK_PACKAGES:
        return Owner.FRAMEWORK
    if installed or package in _COMMON_LIBRARIES:
        return Owner.LIBRARY
    if _STANDARD_LIBRARY.match(file) or package in sys.stdlib_module_names:
        return Owner.FRAMEWORK
    # A command that pip installed, such as bin/vllm, only calls into its package.
    folder, _, name = file.rpartition("/")
    return Owner.LIBRARY if folder.endswith("/bin") and "." not in name else Owner.USER


def stage_of(stack: Stack) -> str:
    """Returns "forward", "backward", "optimizer" or "", by the innermost frame of PyTorch's that marks a stage.

    An optimizer may call a closure that computes the loss. What that does outside a module is not the optimizer's.
    """
    in_closure = False
    for frame in reversed(stack):
        if stage := _stage_marked(frame.file, frame.function):
            return "" if stage == "optimizer" and in_closure else stage
        in_closure |= "closure" in frame.function.lower()
    return ""


@lru_cache(maxsize=16_384)
def _stage_marked(file: str, function: str) -> str:
    place = f"{file}:{function.rpartition('.')[2]}"
    return next((stage for stage, pattern in _STAGES.items() if pattern.search(place)), "")


def reason_of(stack: Stack, state: str) -> str:
    """Returns a `HostSample`'s reason. `state` is what the sampler saw: "gc", "gil", "sleep", "io", "wait" or ""."""
    if state in ("gc", "gil"):
        return state
    # A forked worker inherits the DataLoader's frames, so it has them even while it waits for an index.
    in_worker = [at for at, frame in enumerate(stack) if frame.file.endswith(_WORKER_FILE)]
    if in_worker and not any(frame.file.endswith(_FETCH_FILE) for frame in stack[in_worker[0] :]):
        stack = stack[in_worker[0] :]
    return next(filter(None, (_reason_marked(frame.file) for frame in stack)), state or "python")


def is_autotuner(file: str) -> bool:
    """Whether the kernels that are launched under a frame in this file are a compiler's, and not the job's."""
    return _reason_marked(file) == "compile"


def is_loading_data(text: str) -> bool:
    """Whether a value of a `stack` column is that of a DataLoader's worker at work, and not waiting for an index."""
    return _FETCH_FILE in text


@lru_cache(maxsize=16_384)
def _reason_marked(file: str) -> str:
    return next((reason for reason, pattern in _REASON_FILES.items() if pattern.search(file)), "")
