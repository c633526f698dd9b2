"""A stream client's position in local files."""

from collections.abc import Sequence

from streamprof.formats.files import Files
from streamprof.hub.chunks import Entry
from streamprof.hub.threads import in_thread
from streamprof.model.notices import Notice


class FileCursor:
    """Works like the store's `Cursor`, but reads the files itself from their start, and so misses nothing."""

    def __init__(self, paths: Sequence[str], position: int, sizes: dict[str, int]) -> None:
        """Cursors that share `sizes` have the same positions, even in a recording that is still growing."""
        self.position = position
        self.notices: list[Notice] = []
        """What was skipped or missing in the files, once their end has been reached."""
        self._files = Files(paths, sizes=sizes)
        self._batches = filter(None, self._files)
        self._latest: list[Entry] = []
        self._length = 0

    async def read(self) -> list[Entry]:
        """Returns the entry that holds `position`, or none at the end. Raises `RecordingError` for a damaged file."""
        while self.position >= self._length:
            if (batch := await in_thread(next, self._batches, None)) is None:
                self.notices = [notice for reader in self._files.readers for notice in reader.notices]
                return []
            self._latest = [Entry(self._length, batch)]
            self._length += batch.weight
        return self._latest

    def close(self) -> None:
        self._files.close()
