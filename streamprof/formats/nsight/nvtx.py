"""Turns the rows of an export's NVTX table into ranges."""

import re
from collections.abc import Iterator

import numpy as np

from streamprof.formats.nsight.cuda_tables import Rows, spelled
from streamprof.formats.nsight.database import Database, Text
from streamprof.formats.nsight.session import ID_BITS, ID_MASK, Session
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, intern
from streamprof.model.events import Range

# The forms of Nsight's event types. The last three are those of events imported from an NVTXT file.
_FORMS = {34: "mark", 59: "push", 60: "start", 65: "mark", 70: "push", 71: "start"}
_DOMAIN_CREATED = 75
_NO_END = -(2**62)
# PyTorch's emit_nvtx() adds these to each name, as in "aten::mm, seq = 7, op_id = 93, sizes = [[4, 4], [4, 4]]".
_PYTORCH_DETAILS = re.compile(r", (?:seq = (\d{1,18})|op_id = \d+)(?:, (?:op_id|sizes|input_op_ids) = .*)?$")
_OPERATOR = re.compile(r"\w+::|\w+Backward(?:s|\d*)$")


def ranges(database: Database, session: Session, table: str) -> Iterator[Rows]:
    """Until `Attribution` gives the ranges their ids, that column holds autograd's sequence numbers."""
    present = database.columns(table)
    wanted: dict[str, int | Text | None] = {"globalTid": 0, "domainId": 0, "textId": -1, "text": Text("text")}
    domains: dict[tuple[int, ...], str] = {}
    if "eventType" in present:
        for chunk in database.read(table, f"eventType = {_DOMAIN_CREATED}", **wanted):
            ids = zip((chunk["globalTid"] >> ID_BITS).tolist(), chunk["domainId"].tolist(), strict=True)
            domains.update(zip(ids, _names(database, chunk["text"], chunk["textId"]).decoded(), strict=True))

    where = f"eventType IN {tuple(_FORMS)}" if "eventType" in present else "1"
    for chunk in database.read(table, where, start=None, end=_NO_END, eventType=59, **wanted):
        keys, starts = chunk["globalTid"] >> ID_BITS, session.epoch_ns(chunk["start"])
        names, sequences, is_operator = _without_details(_names(database, chunk["text"], chunk["textId"]))
        forms = spelled(
            lambda kind, operator: "operator" if operator else _FORMS[kind], chunk["eventType"], is_operator
        )
        # A range that was never closed ends with the session or, in some versions, has no end.
        stop, is_mark = session.start_ns + session.duration_ns, forms.equals("mark")
        ends = np.where(chunk["end"] == _NO_END, np.maximum(starts, stop), session.epoch_ns(chunk["end"]))
        columns = {
            "name": names,
            "start_ns": starts,
            "end_ns": np.where(is_mark, starts, ends),
            "closed": is_mark | ((chunk["end"] != _NO_END) & (ends != stop)),
            "tid": chunk["globalTid"] & ID_MASK,
            "range_id": sequences,
            "form": forms,
            "domain": spelled(lambda *id: domains.get(id, ""), keys, chunk["domainId"]),
        }
        yield Rows(keys, Batch(Range, len(keys), columns))


def _names(database: Database, texts: Texts, ids: Array) -> Texts:
    """An event has either its own text or the id of a registered string."""
    registered = database.strings(ids)
    return spelled(lambda own, other: texts.values[own] or registered.values[other], texts.codes, registered.codes)


def _without_details(names: Texts) -> tuple[Texts, Array, Array]:
    """Returns the names without PyTorch's details, their sequence numbers or -1, and 1 for each that is an operator."""
    table: dict[str, int] = {}
    found = list(map(_PYTORCH_DETAILS.search, names.values))
    plain = [name[: details.start()] if details else name for name, details in zip(names.values, found, strict=True)]
    sequences = np.array([int(details[1] or -1) if details else -1 for details in found], np.int64)
    operators = [bool(details and _OPERATOR.match(name)) for name, details in zip(plain, found, strict=True)]
    codes = names.codes
    return Texts(intern(table, plain)[codes], list(table)), sequences[codes], np.array(operators, np.int8)[codes]
