import itertools
import re

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import same_kind_events

from streamprof import ApiCall, Batch, Gpu, GpuWork, Kernel, Loss, Memcpy, Process
from streamprof.model import columns
from streamprof.model.batch import merge_by_kind
from streamprof.model.filters import Filter


@given(st.lists(st.tuples(st.lists(st.integers(0, 2)), st.sampled_from("?ild"), st.integers(1, 2)), min_size=1))
def test_columns_join_whatever_their_types_and_strides(drawn):
    parts = [columns.squeezed(np.array(values, dtype))[::step] for values, dtype, step in drawn]
    for some in (parts, [part for part in parts if part.dtype == parts[0].dtype]):
        assert columns.joined(some).tolist() == np.concatenate(some).tolist()


@given(same_kind_events, st.integers(1, 8))
def test_a_batch_holds_its_events_through_splitting_and_merging(events, rows):
    parts = list(Batch.of(events).split(rows))
    assert [event for part in parts for event in part] == events
    assert list(Batch.concat(parts)) == events
    merged = merge_by_kind(parts, up_to=5)
    assert [event for part in merged for event in part] == events
    assert max(map(len, merged)) <= max(rows, 5)


@given(same_kind_events)
def test_columns_agree_with_events(events):
    batch = Batch.of(events)
    assert batch["name"].tolist() == batch.to_arrow()["name"].to_pylist() == [event.name for event in events]
    assert batch["duration_ns"].tolist() == [event.duration_ns for event in events]
    assert batch.timed.tolist() == [event.timed for event in events]


def test_events_are_frozen_and_tagged():
    kernel = Kernel("k", 1, 3, grid=(4, 5, 6))
    with pytest.raises(AttributeError):
        kernel.name = "other"
    assert msgspec.json.decode(msgspec.json.encode(kernel), type=Kernel | ApiCall) == kernel
    assert msgspec.to_builtins(ApiCall())["kind"] == ApiCall().kind == "api"


def test_nested_fields_survive_a_batch():
    process = Process(gpus=(Gpu(0, "GPU-1", 'a "name"'),))
    assert list(Batch.of([process])) == [process]


def test_subscribers_cannot_change_each_others_columns():
    with pytest.raises(ValueError, match="read-only"):
        Batch.of([Kernel()])["start_ns"][0] = 1


def test_a_selection_keeps_no_unused_names():
    assert Batch.of([Kernel("a"), Kernel("b")]).select(np.array([1])).texts("name").values == ["b"]


KERNELS = [
    Kernel("Sgemm", 10, 20, pid=1, device=0, stream=7),
    Kernel("a.b", 10, 110, pid=2, device=1, stream=7),
    Kernel("axb", 0, 0, pid=2, device=1, stream=8),
]


@pytest.mark.parametrize(
    ("filter", "rows"),
    [
        (Filter(), [0, 1, 2]),
        (Filter(GpuWork, name=None), [0, 1, 2]),
        (Filter("kernel", name="GEMM"), [0]),
        (Filter(Memcpy, "api"), []),
        (Filter(name="a.b"), [1]),
        (Filter(name=re.compile("^a.b$")), [1, 2]),
        (Filter(pid=2, stream=7), [1]),
        (Filter(device={0, 5}), [0]),
        (Filter(device=[]), []),
        (Filter(min_duration_ns=100), [1]),
        (Filter(max_duration_ns=1e1), [0]),
    ],
)
def test_filters(filter, rows):
    assert list(filter.apply(Batch.of(KERNELS)) or []) == [KERNELS[row] for row in rows]


def test_losses_pass_only_when_asked_for():
    losses = Batch.of([Loss("queue", count=1)])
    assert Filter().apply(losses) is Filter(Kernel, Loss, name="x").apply(losses) is losses
    assert Filter(Kernel).apply(losses) is Filter(name="x").apply(losses) is None


@pytest.mark.parametrize(
    ("kinds", "conditions", "message"),
    [
        (["kernels"], {}, "the kinds are kernel"),
        ([int], {}, "not a kind"),
        ([], {"nam": "x"}, "the filters are name"),
        ([], {"name": 5}, "name must be"),
        ([], {"device": "0"}, "device must be"),
        ([], {"min_duration_ns": "1ms"}, "must be numbers"),
    ],
)
def test_a_bad_filter_names_the_fix(kinds, conditions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Filter(*kinds, **conditions)


@given(
    st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 2**40, -(2**63), 2**63 - 1]) | st.integers(-9, 9)] * 3), min_size=1)
)
def test_distinct_rows_whatever_their_size_and_however_their_hashes_collide(rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "_SLOT_BITS", 2)
        codes, distinct = columns.distinct_rows([columns.squeezed(column) for column in np.array(rows, np.int64).T])
    assert ([distinct[code] for code in codes], len(distinct)) == (rows, len(set(rows)))


@pytest.mark.parametrize("first", ["int8", "uint8", "int32", "uint32", "int64"])
@pytest.mark.parametrize("second", ["int8", "uint8", "int32", "uint32", "int64"])
def test_distinct_rows_of_narrow_columns_do_not_overflow(first, second):
    rows = list(itertools.product(*((np.iinfo(dtype).min, 1, np.iinfo(dtype).max) for dtype in (first, second))))
    left, right = zip(*rows, strict=True)
    codes, distinct = columns.distinct_rows([np.array(left, first), np.array(right, second)])
    assert ([distinct[code] for code in codes], len(distinct)) == (rows, len(rows))


@given(same_kind_events)
def test_a_column_of_one_value_takes_no_room_and_changes_nothing(events):
    repeated = Batch.of(events[:1] * 10_000).squeezed()
    assert Batch.concat([repeated, repeated]).select(slice(5, None)).nbytes < 10_000
    mixed = Batch.concat([repeated.select(slice(2)), Batch.of(events).squeezed()])
    assert list(mixed) == events[:1] * 2 + events
    assert mixed.to_arrow() == Batch.of(list(mixed)).to_arrow()
