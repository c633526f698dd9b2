"""Turns the rows of an export's CUDA tables into batches. Names and values are those that the collector gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamprof.collector.cuda_names import error_name
from streamprof.collector.demangle import demangle
from streamprof.formats.nsight.database import Database
from streamprof.formats.nsight.session import ID_BITS, ID_MASK, Session
from streamprof.model.batch import Batch, Texts
from streamprof.model.calls import group_of
from streamprof.model.columns import Array, distinct_rows, intern, looked_up
from streamprof.model.events import ApiCall, Event, Graph, Kernel, Memcpy, Memset, Sync, UnifiedMemory

NO_PROCESS = -1

# These are in the order of Nsight's own enums. Its memory kinds are not numbered as CUPTI's are.
_DIRECTIONS = ("unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
_MIGRATION_TO_DEVICE, _MIGRATION_TO_HOST, _MIGRATION_BETWEEN_DEVICES = 11, 12, 13
_MEMORIES = ("pageable", "pinned", "device", "array", "managed", "device_static", "managed_static")
_SYNCS = ("unknown", "event", "stream_wait_event", "stream", "context")
_MIGRATION_CAUSES = ("unknown", "user", "coherence", "prefetch", "eviction", "access_counters")
_INVALID_ID = 0xFFFFFFFF
# With `--cudabacktrace`, a row of this class repeats a call.
_BACKTRACE_CLASS = 67

_ON_A_STREAM: dict[str, int | None] = {"start": None, "end": None, "globalPid": NO_PROCESS << ID_BITS}
_ON_A_STREAM |= dict.fromkeys(("deviceId", "contextId", "streamId", "correlationId"), -1)
_WORK = _ON_A_STREAM | {"graphId": 0, "graphNodeId": 0}
_SHAPE = {f"{field}_{axis}": f"{field}{axis.upper()}" for field in ("grid", "block") for axis in "xyz"}
_SHAPE |= {
    "registers": "registersPerThread",
    "static_shared_bytes": "staticSharedMemory",
    "dynamic_shared_bytes": "dynamicSharedMemory",
}

Chunk = Mapping[str, Any]


class Rows(NamedTuple):
    """Events of any processes. Their pids and GPUs are not filled in yet."""

    keys: Array
    """The process of each."""
    batch: Batch[Event]


def calls(database: Database, session: Session, table: str) -> Iterator[Rows]:
    wanted = {"start": None, "end": None, "globalTid": 0, "correlationId": -1, "nameId": -1, "returnValue": 0}
    where = f"eventClass IS NOT {_BACKTRACE_CLASS}" if "eventClass" in database.columns(table) else "1"
    for chunk in database.read(table, where, **wanted):
        # "cudaLaunchKernel_ptsz_v7000" and "__cudaLaunchKernel_v13000" are both cudaLaunchKernel.
        names = database.strings(chunk["nameId"]).map(lambda name: name.lstrip("_").partition("_")[0])
        domains = names.map(lambda name: "runtime" if name.startswith("cuda") else "driver")
        columns = {
            "name": names,
            "domain": domains,
            "group": names.map(group_of),
            "tid": chunk["globalTid"] & ID_MASK,
            "correlation_id": chunk["correlationId"],
            "result": chunk["returnValue"],
            "error": spelled(_error_name, chunk["returnValue"], domains.equals("driver").astype(np.int8)),
        }
        yield Rows(chunk["globalTid"] >> ID_BITS, Batch(ApiCall, len(names.codes), columns | _times(chunk, session)))


def kernels(database: Database, session: Session, table: str) -> Iterator[Rows]:
    wanted = _WORK | dict.fromkeys(_SHAPE.values(), 0) | {"mangledName": -1, "demangledName": -1, "shortName": -1}
    for chunk in database.read(table, "1", **wanted):
        theirs = np.where(chunk["demangledName"] >= 0, chunk["demangledName"], chunk["shortName"])
        columns = _kernel_names(database.strings(chunk["mangledName"]), database.strings(theirs))
        columns |= {field: chunk[column] for field, column in _SHAPE.items()}
        yield _on_a_stream(Kernel, chunk, session, columns | _in_graph(chunk))


def copies(database: Database, session: Session, table: str) -> Iterator[Rows]:
    wanted = _WORK | dict.fromkeys(("srcKind", "dstKind", "srcDeviceId", "dstDeviceId"), -1)
    wanted |= dict.fromkeys(("bytes", "copyKind", "migrationCause", "virtualAddress"), 0)
    for chunk in database.read(table, "1", **wanted):
        kinds = chunk["copyKind"]
        is_migration = (kinds >= _MIGRATION_TO_DEVICE) & (kinds <= _MIGRATION_BETWEEN_DEVICES)
        for convert, mask in ((_copies, ~is_migration), (_migrations, is_migration)):
            if mask.any():
                yield convert({name: column[mask] for name, column in chunk.items()}, session)


def memsets(database: Database, session: Session, table: str) -> Iterator[Rows]:
    for chunk in database.read(table, "1", **_WORK, bytes=0, value=0, memKind=-1):
        memory = _enum(_MEMORIES, chunk["memKind"])
        columns = {"name": memory.map(lambda kind: f"Memset ({_titled(kind)})"), "memory": memory}
        columns |= {"bytes": chunk["bytes"], "fill": chunk["value"]}
        yield _on_a_stream(Memset, chunk, session, columns | _in_graph(chunk))


def graphs(database: Database, session: Session, table: str) -> Iterator[Rows]:
    for chunk in database.read(table, "1", **_ON_A_STREAM, graphId=0, graphExecId=0):
        # To CUPTI, and in the ids of a graph's nodes, the graph that runs is the executable one.
        ids = np.where(chunk["graphExecId"] > 0, chunk["graphExecId"], chunk["graphId"])
        yield _on_a_stream(Graph, chunk, session, {"name": spelled("Graph {}".format, ids), "graph_id": ids})


def syncs(database: Database, session: Session, table: str) -> Iterator[Rows]:
    for chunk in database.read(table, "1", **_ON_A_STREAM, syncType=0, deprecatedSyncType=0, eventId=-1):
        kinds = np.where(chunk["syncType"] > 0, chunk["syncType"], chunk["deprecatedSyncType"])
        yield _on_a_stream(Sync, chunk, session, {"name": _enum(_SYNCS, kinds), "event_id": _valid(chunk["eventId"])})


def _copies(chunk: Chunk, session: Session) -> Rows:
    def name(direction: int, *memories: int) -> str:
        ends = " -> ".join(_titled(_member(_MEMORIES, memory)) for memory in memories)
        return f"Memcpy {_member(_DIRECTIONS, direction)} ({ends})"

    directions = _enum(_DIRECTIONS, chunk["copyKind"])
    columns = {
        "name": spelled(name, chunk["copyKind"], chunk["srcKind"], chunk["dstKind"]),
        "bytes": chunk["bytes"],
        "direction": directions,
        "src_memory": _enum(_MEMORIES, chunk["srcKind"]),
        "dst_memory": _enum(_MEMORIES, chunk["dstKind"]),
        "src_device": _device_at(chunk, "srcDeviceId", directions.test(lambda text: text[0] in "DAP")),
        "dst_device": _device_at(chunk, "dstDeviceId", directions.test(lambda text: text[-1] in "DAP")),
    }
    return _on_a_stream(Memcpy, chunk, session, columns | _in_graph(chunk))


def _migrations(chunk: Chunk, session: Session) -> Rows:
    columns = {
        "name": "migration",
        "stream": -1,
        "count": 1,
        "bytes": chunk["bytes"],
        "address": chunk["virtualAddress"],
        "cause": _enum(_MIGRATION_CAUSES, chunk["migrationCause"]),
        "src_device": _device_at(chunk, "srcDeviceId", chunk["copyKind"] != _MIGRATION_TO_DEVICE),
        "dst_device": _device_at(chunk, "dstDeviceId", chunk["copyKind"] != _MIGRATION_TO_HOST),
    }
    return _on_a_stream(UnifiedMemory, chunk, session, columns)


def _device_at(chunk: Chunk, column: str, is_on_a_device: Array) -> Array:
    return np.where(is_on_a_device, np.where(chunk[column] >= 0, chunk[column], chunk["deviceId"]), -1)


def _on_a_stream(kind: type[Event], chunk: Chunk, session: Session, columns: Chunk) -> Rows:
    common = {"device": chunk["deviceId"], "context": chunk["contextId"], "stream": _valid(chunk["streamId"])}
    common |= {"correlation_id": chunk["correlationId"], **_times(chunk, session)}
    return Rows(chunk["globalPid"] >> ID_BITS, Batch(kind, len(chunk["start"]), {**common, **columns}))


def _times(chunk: Chunk, session: Session) -> dict[str, Array]:
    """CUPTI gives two zeros for work that it could not time."""
    is_timed = (chunk["start"] != 0) | (chunk["end"] != 0)
    return {f"{edge}_ns": session.epoch_ns(chunk[edge]) * is_timed for edge in ("start", "end")}


def _in_graph(chunk: Chunk) -> dict[str, Any]:
    """Where an export has no graph ids, they are the high half of the nodes' ids."""
    nodes = chunk["graphNodeId"]
    return {"graph_id": np.where(chunk["graphId"] > 0, chunk["graphId"], nodes >> 32), "graph_node_id": nodes}


def _kernel_names(mangled: Texts, theirs: Texts) -> dict[str, Any]:
    """Nsight spells templates in its own way, so its names are used only for want of a mangled one."""

    def name(raw: int, other: int) -> str:
        ours = demangle(mangled.values[raw])
        return ours if ours and not ours.startswith("_Z") else theirs.values[other] or ours

    raw_names = spelled(lambda raw, other: mangled.values[raw] or theirs.values[other], mangled.codes, theirs.codes)
    return {"name": spelled(name, mangled.codes, theirs.codes), "raw_name": raw_names}


def spelled(spell: Callable[..., str], *columns: Array) -> Texts:
    """Returns a column of the strings that each row's numbers stand for."""
    codes, rows = distinct_rows(columns)
    table: dict[str, int] = {}
    return Texts(looked_up(intern(table, (spell(*row) for row in rows)), codes), list(table))


def _member(names: Sequence[str], value: int) -> str:
    return names[value] if 0 <= value < len(names) else "unknown"


def _enum(names: Sequence[str], values: Array) -> Texts:
    return spelled(lambda value: _member(names, value), values)


def _titled(memory: str) -> str:
    return memory.replace("_", " ").title()


def _error_name(result: int, is_driver: int) -> str:
    return error_name(result, driver=bool(is_driver))


def _valid(ids: Array) -> Array:
    return np.where(ids == _INVALID_ID, -1, ids)
