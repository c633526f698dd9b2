"""The latest messages, so that clients which ask for the same thing share the work of encoding it."""

from collections.abc import Callable, Hashable

_MAX_BYTES = 8_000_000


class RecentMessages:
    def __init__(self) -> None:
        self._messages: dict[Hashable, bytes] = {}
        self._bytes = 0

    def get(self, key: Hashable, encode: Callable[[], bytes]) -> bytes:
        if (message := self._messages.get(key)) is None:
            message = self._messages[key] = encode()
            self._bytes += len(message)
            while self._bytes > _MAX_BYTES:
                self._bytes -= len(self._messages.pop(next(iter(self._messages))))
        return message
