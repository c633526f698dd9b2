"""Notes: streamprof's own data inside a recording, in messages that have no effect on any other reader of Arrow."""

import struct
import zlib

from streamprof.formats.recording.messages import empty_delta

JOURNAL, INDEX = b"\0\0\0\0SPJ1", b"\0\0\0\0SPI1"
"""What the body of each type of note starts with."""

# The type, the length of the content, and its CRC.
HEADER = struct.Struct("<8sII")


def note(type: bytes, content: bytes) -> bytes:
    """Returns a whole message."""
    return empty_delta(HEADER.pack(type, len(content), zlib.crc32(content)) + content)


def content_of(body: bytes) -> bytes:
    """Raises `ValueError` if the note is damaged."""
    _, length, crc = HEADER.unpack(body[: HEADER.size].ljust(HEADER.size, b"\xff"))
    if len(content := body[HEADER.size : HEADER.size + length]) != length or zlib.crc32(content) != crc:
        raise ValueError("a checksum does not match")
    return content
