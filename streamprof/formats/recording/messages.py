"""The messages of an Arrow IPC stream, as Message.fbs and Schema.fbs of the Arrow format define them.

pyarrow compresses and decompresses every column of every batch, and can read a stream only from its start. Most columns
of a recording are null, so streamprof frames the messages itself.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamprof.formats.recording.flatbuffers import Fields, Pairs, Scalar, Table, encode
from streamprof.model.columns import Array, contiguous, is_constant

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

_PREFIX = struct.Struct("<Ii")
_CONTINUATION = 0xFFFFFFFF
_METADATA_V5 = 4
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3
_CODECS = ("lz4", "zstd")
_LENGTH = struct.Struct("<q")
_NOT_COMPRESSED = -1
_MIN_BYTES_TO_COMPRESS = 32
# Stacks have long stretches in common, which zstd finds only at a higher level.
_LEVEL_FOR_STRINGS = 6


class CutOff(Exception):
    """The file ends inside a message, or before its end-of-stream marker."""


class Body:
    """Collects a message's compressed buffers. Equal buffers are stored once."""

    def __init__(self, level: int = 1) -> None:
        self.places: list[int] = []
        """The offset and the length of each buffer."""
        self.data = bytearray()
        self._stored: dict[bytes, tuple[int, int]] = {b"": (0, 0)}
        self._constants: dict[tuple[bytes, int], bytes] = {}
        self._codec = pa.Codec("zstd", level)

    def add(self, buffer: Array | bytes) -> None:
        if isinstance(buffer, bytes) or not is_constant(buffer):
            data = self._compressed(buffer if isinstance(buffer, bytes) else contiguous(buffer))
        elif (data := self._constants.get(key := (buffer[:1].tobytes(), len(buffer)), b"")) == b"":
            data = self._constants[key] = self._compressed(contiguous(buffer))
        if data not in self._stored:
            self._stored[data] = len(self.data), len(data)
            self.data += data
            self.data += bytes(-len(data) % 8)
        self.places += self._stored[data]

    def _compressed(self, buffer: Array | bytes) -> bytes:
        data = memoryview(buffer) if isinstance(buffer, bytes) else buffer.data
        if (size := data.nbytes) < _MIN_BYTES_TO_COMPRESS:
            return _LENGTH.pack(_NOT_COMPRESSED) + bytes(data) if size else b""
        return b"".join((_LENGTH.pack(size), self._codec.compress(buffer)))


def _message(type: int, header: Fields, body: bytes | bytearray) -> bytes:
    metadata = encode([Scalar("h", _METADATA_V5), Scalar("B", type), header, Scalar("q", len(body))])
    return b"".join((_PREFIX.pack(_CONTINUATION, len(metadata)), metadata, body))


def _columns(rows: int, null_counts: Sequence[int], body: Body) -> Fields:
    nodes = [number for nulls in null_counts for number in (rows, nulls)]
    return [Scalar("q", rows), Pairs(nodes), Pairs(body.places), [Scalar("b", _CODECS.index("zstd"))]]


def record_batch(rows: int, null_counts: Sequence[int], body: Body) -> bytes:
    """The body must have each column's validity bitmap and then its values."""
    return _message(_RECORD_BATCH, _columns(rows, null_counts, body), body.data)


def dictionary_batch(id: int, texts: Sequence[str], *, is_delta: bool) -> bytes:
    encoded, body = list(map(str.encode, texts)), Body(_LEVEL_FOR_STRINGS)
    for buffer in (b"", np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded)):
        body.add(buffer)
    header: Fields = [Scalar("q", id), _columns(len(texts), [0], body), Scalar("?", is_delta)]
    return _message(_DICTIONARY_BATCH, header, body.data)


def empty_delta(body: bytes) -> bytes:
    """Returns a message that adds nothing to the first dictionary. Its body must start with four zero bytes."""
    no_strings: Fields = [None, Pairs([0, 0]), Pairs([0, 0, 0, 4, 0, 0])]
    return _message(_DICTIONARY_BATCH, [None, no_strings, Scalar("?", True)], body + bytes(-len(body) % 8))


class Dictionary(NamedTuple):
    """What a message does to a dictionary."""

    id: int
    is_delta: bool


class Message:
    """A message whose header has been read. Damage raises `ValueError`."""

    def __init__(self, offset: int, metadata: bytes) -> None:
        root = Table(metadata)
        self.offset, self.body_offset = offset, offset + _PREFIX.size + len(metadata)
        self.end = self.body_offset + root.scalar(3, "q")
        self.dictionary: Dictionary | None = None
        self.is_schema = (type := root.scalar(1, "B")) == _SCHEMA
        self._header = root.table(2)
        if type == _DICTIONARY_BATCH:
            self.dictionary = Dictionary(self._header.scalar(0, "q"), bool(self._header.scalar(2, "?")))
            self._header = self._header.table(1)
        self.rows = 0 if self.is_schema else self._header.scalar(0, "q")
        if type not in (_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH) or self.end < self.body_offset or self.rows < 0:
            raise ValueError("a message's header is not valid")

    @property
    def is_empty_delta(self) -> bool:
        return self.dictionary is not None and self.dictionary.is_delta and not self.rows

    def dictionary_ids(self) -> list[int | None]:
        """For a schema, returns the id of each field's dictionary, or None if it has none."""
        return [field.table(4).scalar(0, "q") if field.has(4) else None for field in self._header.tables(1)]

    def buffers(self, body: bytes) -> "Buffers":
        codec = self._header.table(3).scalar(0, "B") if self._header.has(3) else None
        if codec not in (None, 0, 1) or ((nodes := self._header.pairs(1))[:, 0] != self.rows).any():
            raise ValueError("a message's header is not valid")
        places = self._header.pairs(2).tolist()
        return Buffers(nodes[:, 1].tolist(), places, body, None if codec is None else _CODECS[codec])


class Buffers:
    """A message's buffers, which are decompressed on demand."""

    def __init__(self, null_counts: list[int], places: list[list[int]], body: bytes, codec: str | None) -> None:
        self.null_counts = null_counts
        self._places = places
        self._body = memoryview(body)
        self._codec = codec and pa.Codec(codec)
        self._plain: dict[tuple[int, int], memoryview | pa.Buffer] = {}
        self._bits: dict[tuple[int, ...], Array] = {}

    def __len__(self) -> int:
        return len(self._places)

    def array(self, number: int, dtype: np.dtype | type, count: int) -> Array:
        offset, length = self._places[number]
        if (offset, length) not in self._plain:
            self._plain[offset, length] = self._decompressed(self._body[offset : offset + length])
        return np.frombuffer(self._plain[offset, length], dtype, count)

    def bits(self, number: int, count: int) -> Array:
        if (key := (*self._places[number], count)) not in self._bits:
            packed = self.array(number, np.uint8, (count + 7) // 8)
            self._bits[key] = np.unpackbits(packed, count=count, bitorder="little").view(bool)
        return self._bits[key]

    def _decompressed(self, data: memoryview) -> memoryview | pa.Buffer:
        if not (self._codec and data):
            return data
        if (size := int.from_bytes(data[:8], "little", signed=True)) == _NOT_COMPRESSED:
            return memoryview(bytes(data[8:]))
        return self._codec.decompress(data[8:], size)


class MessageFile:
    """Reads the messages in the first `size` bytes of a file, from any offset."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.size = size
        self._file = file

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise CutOff
        self._file.seek(offset)
        if len(data := self._file.read(length)) < length:
            raise CutOff
        return data

    def message(self, offset: int) -> Message | None:
        """Returns None at the end-of-stream marker. Raises `CutOff` unless the whole message is there."""
        marker, length = _PREFIX.unpack(self.read(offset, _PREFIX.size))
        if marker == length == 0:
            raise CutOff  # After a crash of the machine, what had not reached the disk may read as zeros.
        if marker != _CONTINUATION or length < 0:
            raise ValueError("a message does not start with its marker")
        if length == 0:
            return None
        if (message := Message(offset, self.read(offset + _PREFIX.size, length))).end > self.size:
            raise CutOff
        return message

    def messages(self, offset: int) -> Iterator[Message]:
        while message := self.message(offset):
            yield message
            offset = message.end

    def body(self, message: Message) -> bytes:
        return self.read(message.body_offset, message.end - message.body_offset)
