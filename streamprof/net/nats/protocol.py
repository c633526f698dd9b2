"""The protocol between publishers and viewers: the parts of subjects, and the messages."""

import re

from msgspec import Struct

from streamprof.model.errors import SettingsError
from streamprof.model.events import Communicator, Process, RankSummary, Summary

ROOT = "streamprof"
NODE = "node"
"""A subject has this in place of a pid for messages that belong to no single process."""
PROTOCOL = "1"

LATEST, NEXT = "latest", "next"
"""An address may have one of these in place of a run's id."""


class Identity(Struct, omit_defaults=True):
    """Describes a node, so that viewers can tell which run it belongs to."""

    age_ns: int
    """How long ago it started. Unlike a timestamp, this does not depend on its host's clock being right."""
    run: str = ""
    """The run's id, if the user chose one."""
    launch: dict[str, str] = {}
    """The ids that a scheduler or a launcher gave the job, by the names of their variables."""
    traced: bool = False
    """Whether any of its processes has been traced yet."""
    ranks: frozenset[tuple[int, int]] = frozenset()
    """Each rank that it has had, with its world size."""
    gpus: frozenset[str] = frozenset()
    """If it has no ranks, the UUIDs of the GPUs that its processes can see."""


class Heartbeat(Struct):
    """The body of a message on a summary subject. One is sent each second for each process, and one for the node."""

    sent_ns: int
    sender: str
    """A random id of the node: one `streamprof run`, or one call of `publish()`."""
    published: int
    """How many events have been sent to the matching events subject, or were dropped before they could be."""
    process: Process | None = None
    summaries: list[Summary] = []
    ended: bool = False
    identity: Identity | None = None
    """It is set only on the node's own subject."""
    window: int = 0
    """The number of the summaries' window, from 1. Viewers use it to count a resent summary only once."""
    notice: str = ""
    """The text of one of the node's notices, sent on its own subject. Each message has at most one, to stay small."""
    notice_code: str = ""
    ranks: list[RankSummary] = []
    """They belong to the same window as `summaries`."""
    communicators: list[Communicator] = []
    """The states that have changed, of any of the node's processes. They are sent in messages of their own."""


def token(name: str) -> str:
    """Returns a name with the characters that a part of a subject cannot have replaced."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name) or "_"


def short_id(sender: str) -> str:
    """Returns the short form of a node's id, which an address can use to select the node's run."""
    return token(sender[:8])


def check_name(what: str, name: str) -> str:
    """Returns a job's name or a run's id unchanged. Raises `SettingsError` if it is not valid."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
        raise SettingsError(f"{what} is 1 to 100 letters, digits, - and _, not {name!r}")
    return name
