"""Numbers for the places in Python code that events come from, in bounded memory."""

from typing import NamedTuple

import numpy as np

from streamprof.analysis.call_tree import ROOT, CallTree
from streamprof.analysis.copying import ShallowContainers
from streamprof.model import stacks
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, distinct_examples, looked_up
from streamprof.model.events import Event, HostSample, Stack

NOWHERE = 0
"""The place of an event that has neither a stack nor a site."""
OTHER_SITES = "(other lines)"

_MAX_PLACES = 50_000
_MAX_SITES = 10_000


class Place(NamedTuple):
    site: str
    node: int
    """Its stack in the call tree."""
    reason: str = ""
    gil_site: str = ""
    in_backward: bool = False
    """Whether it is a sample of a thread that was inside `backward()`."""
    in_compiler: bool = False
    """Whether it is a launch that a compiler made, as when autotuning."""
    library_site: str = ""
    """The line of a library that `site` called, such as one of Transformers, if there is one."""

    @property
    def is_users(self) -> bool:
        return stacks.owner_of(self.site.rpartition(":")[0]) == stacks.Owner.USER


class Places(ShallowContainers):
    """Past its limit, new stacks are told apart only by their sites."""

    def __init__(self, tree: CallTree | None) -> None:
        self.all = [Place("", ROOT)]
        self.functions = {"": "", OTHER_SITES: ""}
        """The function that each site is in."""
        self.library_functions: dict[str, str] = {}
        """The same for each `library_site`."""
        self.tree = tree
        # Stacks are known by their hashes, since their texts would take a hundred times the memory.
        self._codes = {(hash(stacks.NO_STACK), "", "", ""): NOWHERE}

    def of(self, batch: Batch[Event]) -> Array:
        """Returns the place of each event. The kind must have a stack."""
        names = ("stack", "site", "reason", "gil_site") if batch.type is HostSample else ("stack", "site")
        columns = [batch.texts(name) for name in names]
        codes, rows = distinct_examples([column.codes for column in columns])
        places = list(map(self.code, *(column.at(rows) for column in columns)))
        return looked_up(np.array(places, np.int32), codes)

    def code(self, stack: str, site: str, reason: str = "", gil_site: str = "") -> int:
        """Returns the place for these values of a batch's columns."""
        if (code := self._codes.get((hash(stack), site, reason, gil_site))) is not None:
            return code
        if site not in self.functions:
            if len(self.functions) >= _MAX_SITES:
                site = OTHER_SITES
            else:
                frame = stacks.site_frame(stacks.decode(stack))
                self.functions[site] = frame.function if frame else ""
        if len(self.all) >= _MAX_PLACES:
            stack, gil_site, reason = stacks.NO_STACK, "", reason if reason in stacks.REASONS else ""
        code = self._codes.setdefault((hash(stack), site, reason, gil_site), len(self.all))
        if code == len(self.all):
            frames = stacks.decode(stack)
            node = self.tree.node(frames) if self.tree else ROOT
            in_backward = bool(reason) and stacks.stage_of(frames) == "backward"
            in_compiler = not reason and any(stacks.is_autotuner(frame.file) for frame in frames)
            self.all.append(Place(site, node, reason, gil_site, in_backward, in_compiler, self._library_site(frames)))
        return code

    def _library_site(self, frames: Stack) -> str:
        if not (frame := stacks.library_frame(frames)):
            return ""
        self.library_functions[site := f"{frame.file}:{frame.line}"] = frame.function
        return site
