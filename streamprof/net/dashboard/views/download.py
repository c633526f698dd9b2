"""The Download menu: the selection, or the whole run, as a file."""

import io
from contextlib import suppress

import anyio

from streamprof.formats.registry import FORMATS, writer_for
from streamprof.model.batch import merge_by_kind
from streamprof.model.events import Event, Loss, Process
from streamprof.model.filters import Filter
from streamprof.model.launches import WithLaunches
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.questions import Span, Unanswerable
from streamprof.net.dashboard.views.saved import save_page
from streamprof.subscribers.analysis_writer import AnalysisWriter

MAX_EVENTS = 1_000_000

_MENU = sorted((one.menu, one.extension) for one in FORMATS if one.menu)
_TITLES = {extension: title for (_, title), extension in _MENU}

PAGE_CONSTANTS = {"DOWNLOAD_FORMATS": _TITLES}


class _UnclosedBytesIO(io.BytesIO):
    def close(self) -> None:
        """Does nothing. Writers close their file, and this one is read afterwards."""


class DownloadQuestion(Question, tag="download", frozen=True):
    span: Span | None
    format: str
    """One of the extensions in `DOWNLOAD_FORMATS`."""

    def __post_init__(self) -> None:
        if self.format not in _TITLES:
            raise ValueError(f"the format must be one of {', '.join(_TITLES)}")

    async def answer(self, client: Client) -> bytes:
        if self.format == ".html":
            return await save_page(client, self.span and client.feed.absolute(self.span))
        writer = next(one for one in FORMATS if one.extension == self.format).writer_class()
        if isinstance(writer, type) and issubclass(writer, AnalysisWriter):
            # The page's own analysis is used, so the file has the page's figures however many events there were.
            span = self.span and client.feed.absolute(self.span)
            return await client.analyses.inspect(span, lambda found: writer.render(found.analysis, found.report))
        return await anyio.to_thread.run_sync(self._export, client.feed, limiter=client.feed.slow)

    def _export(self, feed: Feed) -> bytes:
        start, end = feed.absolute(self.span)
        if feed.reading and end > (feed.extent or (0, 0))[1]:
            raise Unanswerable("The file has not been read this far yet.")
        selection = WithLaunches(Filter(Process, Loss, Event, since_ns=start, until_ns=end))
        batches, events = [], 0
        for batch in (kept for held in feed.batches(start, end) for kept in selection.apply([held])):
            batches.append(batch)
            if (events := events + len(batch)) > MAX_EVENTS:
                raise Unanswerable(f"This span has over {MAX_EVENTS:,} events. Select less, or use streamprof export.")
        if selection.earliest_launch_ns < start:
            with suppress(Unanswerable):  # The span is still worth having if its launches are no longer in memory.
                batches += selection.missing_launches(feed.batches(selection.earliest_launch_ns, start))
        file = _UnclosedBytesIO()
        writer = writer_for(self.format, file)
        if batches:
            writer.write(merge_by_kind(batches))
        writer.close()
        return file.getvalue()
