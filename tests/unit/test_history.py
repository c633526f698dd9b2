import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamprof import ApiCall, Batch, Kernel
from streamprof.hub.history import History, draw
from streamprof.hub.marks import Lane

EPOCH = 1_700_000_000_000_000_000

kernels = st.builds(
    lambda start, length, stream: Kernel(f"{length} ns", EPOCH + start, EPOCH + start + length, stream=stream),
    st.integers(0, 900),
    st.integers(0, 100),
    st.integers(1, 2),
)


def drawn(history, start, end, width):
    return draw(history.chunks(start, end), start, end, width)


@given(st.lists(st.lists(kernels, min_size=1), min_size=1, max_size=4), st.lists(st.integers(1, 2000), min_size=1))
def test_marks_account_for_every_event_at_every_width(groups, widths):
    history = History()
    for group in groups:
        history.add(Batch.of(group))
    events = [event for group in groups for event in group]
    for width in widths[:3]:
        marks = drawn(history, EPOCH, EPOCH + 1000, width)
        count, total, longest = marks.measures
        assert (count.sum(), total.sum()) == (len(events), sum(event.duration_ns for event in events))
        assert [marks.labels[label].name for label in marks.label] == [f"{length} ns" for length in longest]
        assert np.bincount(marks.lane).max() <= width + 1


def test_lanes_are_streams_and_threads_and_untimed_events_do_not_stretch_the_scale():
    history = History()
    history.add(Batch.of([Kernel("k", EPOCH, EPOCH + 200, 1, 0, 7), Kernel("untimed", 0, EPOCH)]))
    history.add(Batch.of([ApiCall("c", EPOCH - 5, EPOCH, 1, 0, tid=9)]))
    assert (history.first, history.last) == (EPOCH - 5, EPOCH + 200)
    assert set(drawn(history, EPOCH - 5, EPOCH + 200, 100).lanes) == {Lane(1, 0, 7), Lane(1, -1, 9)}


def test_history_keeps_under_its_cap_and_says_what_it_forgot():
    history = History(max_bytes=3_000_000)
    for first in range(0, 500_000, 50_000):
        starts = EPOCH + np.arange(first, first + 50_000)
        history.add(Batch(Kernel, len(starts), {"start_ns": starts, "end_ns": starts + 1}))
    assert sum(chunk.nbytes for chunk in history.chunks(0, 2 * EPOCH)) <= 3_000_000
    kept = drawn(history, EPOCH, EPOCH + 500_000, 10).measures[0].sum()
    assert kept == EPOCH + 500_000 - history.forgotten_until > 0
