"""Reads the values of events whose kind has the `COUNTER` trait."""

from typing import NamedTuple

from streamprof.formats.rows import distinct
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import Event


class CounterTrack(NamedTuple):
    pid: int
    device: int
    gpu: str
    name: str
    unit: str


def counter_tracks(batch: Batch[Event]) -> tuple[Array, list[CounterTrack]]:
    """Returns each event's position in a list of tracks, and that list. The kind's `series` says where to look."""
    series = batch.type.series
    codes, rows = distinct(batch, CounterTrack._fields)
    fixed = {field: text for field, text in (("name", series.name), ("unit", series.unit)) if text is not None}
    tracks = ({"gpu": ""} | row | fixed for row in rows)
    return codes, [CounterTrack._make(map(track.__getitem__, CounterTrack._fields)) for track in tracks]
