"""A span as a file."""

import io

from streamprof.model.batch import merge_by_kind
from streamprof.model.events import Event, Loss, Process
from streamprof.model.filters import Filter
from streamprof.net.dashboard import questions
from streamprof.net.dashboard.feed import Feed

MAX_EVENTS = 1_000_000


class _KeptOpen(io.BytesIO):
    def close(self) -> None:
        """Writers close their file, and this one has yet to be read."""


def download(feed: Feed, question: questions.Download) -> bytes:
    from streamprof.formats.export import writer_for

    start, end = feed.absolute(question.span)
    touching = Filter(Process, Loss, Event, since_ns=start, until_ns=end)
    batches, events = [], 0
    for batch in filter(None, map(touching.apply, feed.batches(start, end))):
        batches.append(batch)
        if (events := events + len(batch)) > MAX_EVENTS:
            raise questions.Unanswerable(
                f"This span has over {MAX_EVENTS:,} events. Select less, or use streamprof export."
            )
    file = _KeptOpen()
    writer = writer_for(question.format, file)
    if batches:
        writer.write(merge_by_kind(batches))
    writer.close()
    return file.getvalue()
