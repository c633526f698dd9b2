"""Keeps the collector told which ranges each thread is inside, as asyncio switches between tasks.

The truth is in a context variable. The collector cannot read that, since launches happen without the GIL, so it keeps a
copy for each thread. Every step of every task passes through its loop's `call_soon`, on asyncio and on uvloop alike.
While profiling, that method is wrapped to update the copy around each step.
"""

import asyncio
import contextvars
import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from streamprof.capture.library import load


class Scope(NamedTuple):
    ranges: tuple[int, ...] = ()
    external_ids: tuple[int, ...] = ()


class _ThreadCopy(threading.local):
    scope = Scope()


collector: ctypes.CDLL | None = None
"""None while nobody is profiling."""

_latest_collector: ctypes.CDLL | None = None
_current = contextvars.ContextVar("streamprof.scope", default=_ThreadCopy.scope)
_told = _ThreadCopy()
_hooked: dict[type, dict[str, tuple[Any, Any]]] = {}

current = _current.get


def enter(scope: Scope) -> None:
    """Makes this the scope of the current task, and of the tasks that it creates from now on."""
    _current.set(scope)
    _tell(scope)


def open_range(native: ctypes.CDLL, name: bytes, tags: bytes) -> int:
    # The collector takes the parent from its copy, which a new thread has not been given yet.
    _tell(outer := current())
    id: int = native.streamprof_open_range(name, tags)
    _told.scope = Scope((*outer.ranges, id), outer.external_ids)
    _current.set(_told.scope)
    return id


def close_range(id: int) -> None:
    """A range that outlives its capture must still be closed, or it would show in the next."""
    _tell(inner := current())
    if _latest_collector:
        _latest_collector.streamprof_close_range(id)
    _told.scope = Scope(without(inner.ranges, id), inner.external_ids)
    _current.set(_told.scope)


def without(ids: tuple[int, ...], id: int) -> tuple[int, ...]:
    if id not in ids:
        return ids
    at = ids.index(id)
    return ids[:at] + ids[at + 1 :]


def _tell(scope: Scope) -> None:
    if scope is not _told.scope and (native := _latest_collector):
        _told.scope = scope
        ids, external = scope
        native.streamprof_set_task(struct.pack(f"{len(ids)}q", *ids), len(ids), external[-1] if external else -1)


def _run_in(scope: Scope | None, function: Callable[..., Any], *args: Any) -> Any:
    outer = _told.scope
    _tell(scope or current())
    try:
        return function(*args)
    finally:
        _tell(outer)


def _hooks(loop_type: Any) -> dict[str, Callable[..., Any]]:
    call_soon, create_task, run_in_executor = loop_type.call_soon, loop_type.create_task, loop_type.run_in_executor

    def hooked_call_soon(loop: Any, callback: Callable[..., Any], *args: Any, context: Any = None) -> Any:
        return call_soon(loop, _run_in, None, callback, *args, context=context)

    def hooked_create_task(loop: Any, *args: Any, **kwargs: Any) -> Any:
        # An eager task takes its first step right here.
        return _run_in(None, functools.partial(create_task, loop, *args, **kwargs))

    def hooked_run_in_executor(loop: Any, executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            return run_in_executor(loop, executor, _run_in, current(), func, *args)
        return run_in_executor(loop, executor, func, *args)

    return {"call_soon": hooked_call_soon, "create_task": hooked_create_task, "run_in_executor": hooked_run_in_executor}


def _hook(loop_type: type) -> None:
    if loop_type in _hooked:
        return
    replaced = _hooked[loop_type] = {}
    for name, hook in _hooks(loop_type).items():
        replaced[name] = hook, vars(loop_type).get(name)
        setattr(loop_type, name, hook)


def activate(library_path: str) -> None:
    global collector, _latest_collector
    collector = _latest_collector = load(library_path, keep_gil=True)
    # Whatever this thread's copy holds from an earlier capture may be another task's.
    _tell(_ThreadCopy.scope)
    _hook(asyncio.BaseEventLoop)
    # Imported now, because by the time that a task opens a range, steps of others are already scheduled.
    with suppress(ImportError):
        _hook(import_module("uvloop").Loop)


def deactivate() -> None:
    global collector
    collector = None
    for loop_type, replaced in _hooked.items():
        for name, (hook, original) in replaced.items():
            if vars(loop_type).get(name) is hook:
                setattr(loop_type, name, original) if original else delattr(loop_type, name)
    _hooked.clear()
