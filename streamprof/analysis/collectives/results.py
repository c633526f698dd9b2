"""What the analysis of collectives finds, as data."""

from msgspec import Struct


class RankRow(Struct):
    rank: int


class CollectiveRow(Struct):
    name: str


class Hang(Struct):
    communicator: str


class CollectiveResults(Struct):
    ranks: list[RankRow]
    collectives: list[CollectiveRow]
    hangs: list[Hang]
