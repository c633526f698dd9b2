import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamprof import ApiCall, Batch, Kernel, Memcpy
from streamprof.analysis import intervals
from streamprof.analysis.intervals import IntervalSet
from streamprof.analysis.names import short_name
from streamprof.analysis.totals import NameTotal, Totals

spans = st.tuples(st.integers(1, 200), st.integers(0, 12)).map(lambda pair: (pair[0], sum(pair)))


@given(st.lists(st.lists(spans, min_size=1, max_size=10), min_size=1, max_size=8), spans)
def test_a_union_does_not_depend_on_order_or_batching(groups, window):
    union = IntervalSet()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "_BLOCK", 3)
        for group in groups:
            union.add(*np.array(group).T)
    covered = {tick for group in groups for start, end in group for tick in range(start, end)}
    assert union.total == len(covered)
    assert union.covered(*window) == len(covered & set(range(*window)))


def test_a_long_union_keeps_its_total_in_bounded_memory():
    union = IntervalSet(limit=20_000)
    for first in range(0, 1_000_000, 50_000):
        starts = np.arange(first, first + 50_000, 10)
        union.add(starts, starts + 3)
    assert (union.total, union.first, union.last) == (300_000, 0, 999_993)
    assert union.horizon > 700_000


def test_totals():
    totals = Totals()
    totals.add(Batch.of([Kernel("a", 10, 30, gpu="x"), Kernel("a", 20, 25, gpu="x"), Kernel("a", 10, 11, gpu="y")]))
    totals.add(Batch.of([Kernel("b", 0, 10**18, gpu="x"), Kernel("b", 9, 8, gpu="x")]))
    totals.add(Batch.of([Memcpy("c", 25, 40, gpu="x")]))
    totals.add(Batch.of([ApiCall("d", 1, 1, result=2), ApiCall("d", 1, 100)]))
    assert (totals.counts, totals.untimed) == ({"kernel": 3, "memcpy": 1, "api": 2}, 2)
    assert totals.by_name["kernel"] == {"a": NameTotal("a", count=3, total_ns=26, max_ns=20)}
    assert totals.by_name["api"]["d"].failed == 1
    assert {gpu: busy.total for gpu, busy in totals.busy.items()} == {"x": 30, "y": 1}


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void at::native::f<4, at::native::Add<float> >(int, void (*)(int))", "f<4, Add<float>>"),
        ("void (anonymous namespace)::g(float*)", "g"),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
        ("unbalanced)", "unbalanced)"),
        ("()", "()"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short
