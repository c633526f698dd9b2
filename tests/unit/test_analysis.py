import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamprof
from streamprof import ApiCall, Batch, Gpu, Kernel, Loss, Memcpy, Memory, Pause, Pending, Process, Range
from streamprof.analysis import intervals, time_use, unions
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.intervals import IntervalSet
from streamprof.analysis.names import fit, matcher, short_name
from streamprof.analysis.shares import RangeShares
from streamprof.analysis.windows import Windows
from streamprof.model.batch import merge_by_kind
from streamprof.model.nesting import Nesting

spans = st.tuples(st.integers(1, 200), st.integers(0, 30)).map(lambda pair: (pair[0], sum(pair)))
events = st.one_of(
    st.builds(
        lambda kind, name, span, gpu, launch: kind(name, *span, gpu=gpu, launch_ns=launch, tid=1),
        st.sampled_from([Kernel, Memcpy]),
        st.sampled_from(["a", "b", "NCCL_x"]),
        spans | st.just((0, 50)),
        st.sampled_from("xy"),
        st.integers(0, 200),
    ),
    st.builds(
        lambda kind, name, span: kind(name, *span, tid=1),
        st.sampled_from([ApiCall, Range]),
        st.sampled_from("cd"),
        spans,
    ),
)
split_events = st.lists(st.lists(events, min_size=1, max_size=6), min_size=1, max_size=6)


def batches(group):
    return merge_by_kind(Batch.of([event]) for event in group)


def report(*groups):
    analysis = Analysis()
    for batch in itertools.chain.from_iterable(map(batches, groups)):
        analysis.add(batch)
    return analysis.report()


def ticks(some):
    return {tick for event in some for tick in range(event.start_ns, event.end_ns)}


@given(split_events)
def test_any_split_into_batches_gives_the_figures_of_a_plain_reference(groups):
    every = [event for group in groups for event in group]
    timed = [event for event in every if event.timed]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "_BLOCK", 3)
        result = report(*groups)
    assert result.untimed == len(every) - len(timed)
    for kind in ("kernel", "memcpy", "memset", "api"):
        own = [event.duration_ns for event in timed if event.kind == kind]
        assert (result.counts[kind], result.total_ns[kind]) == (len(own), sum(own))
    kernels = [event for event in timed if isinstance(event, Kernel)]
    assert {row.name: (row.count, row.max_ns) for row in result.kernels} == {
        name: (len(own), max(own))
        for name in ["a", "b", "NCCL_x"]
        if (own := [k.duration_ns for k in kernels if k.name == name])
    }
    for device, whole in zip(result.devices, report(sorted(every, key=lambda e: e.start_ns)).devices, strict=True):
        work = [event for event in timed if getattr(event, "gpu", "") == device.gpu]
        comm, compute = (
            ticks(k for k in kernels if k in work and ("NCCL" in k.name) == is_comm) for is_comm in (True, False)
        )
        assert device.span_ns == max(e.end_ns for e in work) - min(e.start_ns for e in work)
        assert (device.busy_ns, device.comm_ns, device.compute_ns) == (len(ticks(work)), len(comm), len(compute))
        assert device.overlap_ns == len(comm & compute)
        assert sum(cause.total_ns for cause in device.idle_causes) == device.idle_ns == whole.idle_ns


@settings(max_examples=30)
@given(split_events, st.integers(20, 90))
def test_windows_add_up_to_the_whole(groups, length):
    windows = Windows(length)
    for group in groups:
        for batch in batches(group):
            windows.add(batch)
    parts, whole = list(windows.close_all()), report(*groups)
    assert [part.start_ns for part in parts[1:]] == [part.end_ns for part in parts[:-1]]
    assert sum(part.untimed for part in parts) == whole.untimed
    for kind in whole.counts:
        assert sum(part.counts.get(kind, 0) for part in parts) == whole.counts[kind]
        assert sum(part.total_ns.get(kind, 0) for part in parts) == whole.total_ns[kind]
    for device in whole.devices:
        assert sum(one.busy_ns for part in parts for one in part.devices if one.gpu == device.gpu) == device.busy_ns


def test_a_kernel_that_is_still_running_is_not_idle_time_and_is_counted_once():
    windows = Windows(100)
    windows.add(Batch.of([Kernel("a", 100, 120, gpu="x")]))
    windows.add(Batch.of([Pending("long", 150, 290, what="kernel", gpu="x", correlation_id=5)]))
    first, second = windows.close_until(300, live=True)
    windows.add(Batch.of([Kernel("long", 150, 330, gpu="x", correlation_id=5)]))
    (third,) = windows.close_all()
    assert [(part.devices[0].busy_ns, part.devices[0].idle_ns) for part in (first, second, third)] == [
        (70, 30),
        (100, 0),
        (30, 0),
    ]
    assert (third.counts["kernel"], third.total_ns["kernel"], third.late) == (1, 180, 1)
    assert (third.kernels[0].mean_ns, third.kernels[0].max_ns) == (180, 180)


async def test_live_windows(cuda):
    async with streamprof.profile() as profiler:
        windows = profiler.windows(0.1)
        cuda.launch(ns=2.5e8)
        parts = [await anext(windows) for _ in range(5)]
    assert sum(part.total_ns["kernel"] for part in parts) == 2.5e8
    assert max(part.devices[0].busy_ns for part in parts if part.devices) == 1e8
    assert (parts[-1].devices[0].idle_ns, sum(part.late for part in parts)) == (1e8, 0)


STORY = [
    Kernel("first", 100, 110, gpu="x", launch_ns=50, tid=1),
    Range("load", 110, 160, tid=1),
    ApiCall("cudaMalloc", 120, 150, tid=1),
    ApiCall("elsewhere", 110, 200, tid=2),
    ApiCall("cudaLaunchKernel", 180, 185, tid=1),
    Kernel("second", 200, 210, gpu="x", launch_ns=180, tid=1),
    Kernel("third", 213, 220, gpu="x", launch_ns=190, tid=1),
    Kernel("unlinked", 221, 230, gpu="x"),
    Loss("queue", 240, 250, count=7),
    Kernel("after a loss", 300, 310, gpu="x", launch_ns=290, tid=1),
]


def test_each_gap_gets_its_cause_and_a_result_over_lost_events_says_so():
    result = report(STORY)
    assert {(cause.cause, cause.name): cause.total_ns for cause in result.devices[0].idle_causes} == {
        ("range", "load"): 20,
        ("call", "cudaMalloc"): 30,
        ("host", ""): 20,
        ("call", "cudaLaunchKernel"): 5,
        ("queued", ""): 18,
        ("unknown", ""): 1,
        ("lost", ""): 70,
    }
    gap = result.devices[0].longest_gaps[0]
    assert (gap.start_ns, gap.end_ns, gap.name) == (110, 200, "cudaMalloc")
    assert (result.lost, result.notes[0][:18]) == (7, "7 events were lost")


def test_a_long_run_settles_in_bounded_memory_with_the_same_answer(monkeypatch):
    def run():
        analysis = Analysis()
        for step in range(100):
            for batch in batches(STORY[:-2]):
                analysis.add(
                    batch.replace(
                        **{
                            c: batch[c] + step * 200 * (batch[c] > 0)
                            for c in batch.columns
                            if c in ("start_ns", "end_ns", "launch_ns")
                        }
                    )
                )
        return analysis.report().devices

    expected = run()
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 60)
    assert run() == expected


def test_percentiles_bandwidth_shapes_delays_and_memory():
    durations = np.random.default_rng(1).lognormal(10, 1.5, 5000).astype(np.int64) + 1000
    analysis = Analysis()
    for part in np.split(durations, 50):
        columns = {"start_ns": 1000, "end_ns": 1000 + part, "launch_ns": 400, "grid_x": 1 + (part > 50_000)}
        analysis.add(Batch(Kernel, len(part), columns))
    analysis.add(Batch.of([Memcpy("", 1, 501, bytes=2000, direction="HtoD")]))
    analysis.add(Batch.of([Memory("", 1, 1, pid, live_bytes=live) for pid, live in [(1, 5), (2, 7), (1, 0)]]))
    result = analysis.report()
    (row,), (device,) = result.kernels, result.devices
    assert (row.p50_ns, row.p99_ns) == pytest.approx(
        np.percentile(durations, [50, 99], method="inverted_cdf"), rel=0.006
    )
    assert {shape.grid[0]: shape.count for shape in row.shapes} == {
        1: sum(durations <= 50_000),
        2: sum(durations > 50_000),
    }
    assert (result.copies[0].bytes_per_second, device.launch_delay.p99_ns) == (4e9, 600)
    assert (device.live_bytes, device.peak_bytes) == (7, 12)


def test_distinct_names_are_bounded_and_still_counted():
    analysis = Analysis()
    analysis.add(Batch.of([Range(f"request {number}", 1, 2) for number in range(12_000)]))
    rows = analysis.report().ranges
    assert (len(rows), rows[0].name, rows[0].count) == (10_001, "(other names)", 2000)


@given(st.lists(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 6)), max_size=40), max_size=6))
def test_a_union_in_blocks_of_every_size_covers_what_its_intervals_do(groups):
    union = IntervalSet()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "_BLOCK", 2)
        for group in groups:
            starts, lengths = np.array(group, np.int64).reshape(-1, 2).T
            union.add(starts, starts + lengths)
    covered = {start + tick for group in groups for start, length in group for tick in range(length)}
    assert (set(np.flatnonzero(union.covered(np.arange(310)))), union.total) == (covered, len(covered))


def test_a_long_union_keeps_its_total_and_its_outline_in_bounded_memory():
    union = IntervalSet(limit=20_000)
    for first in (0, 50_000, 800_000, 850_000, 900_000, 950_000, 1_000_000):
        starts = np.arange(first, first + 50_000, 10)
        union.add(starts, starts + 3)
    assert (union.total, union.first, union.last) == (105_000, 0, 1_049_993)
    assert union.horizon > 800_000
    assert union.covered(np.array([0, 100_000, 800_000, 1_000_001])).tolist() == [30_000, 0, 60_001]


@given(st.lists(spans, max_size=12))
def test_nesting_finds_the_latest_to_start(some):
    starts, ends = np.array(some, np.int64).reshape(-1, 2).T
    for time, row in enumerate(Nesting(starts, ends).at(np.arange(240)).tolist()):
        holding = [(start, -end) for start, end in some if start <= time < end]
        assert (some[row][0], -some[row][1]) == max(holding) if holding else row == -1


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


def test_shortened_names_show_where_they_differ():
    long = "void elementwise_kernel<128, 4, gpu_kernel_impl_nocast<{}<float>>, array<char*, 3ul>>(int)"
    names = fit([long.format("Add"), long.format("Mul"), "f(int)", "f(float)"], 36)
    assert max(map(len, names)) <= 36
    assert ("Add" in names[0], "Mul" in names[1], names[2:]) == (True, True, ["f(int)", "f(float)"])


@given(split_events, st.lists(spans, min_size=1, max_size=3), st.booleans())
def test_paused_time_is_never_idle_time_in_the_whole_or_in_windows(groups, pauses, pauses_first):
    marks = [Pause("paused", *span) for span in pauses]
    groups = [marks, *groups] if pauses_first else [*groups, marks]
    windows = Windows(16)
    for batch in itertools.chain.from_iterable(map(batches, groups)):
        windows.add(batch)
    windows.add(Batch.of([Process(gpus=(Gpu(0, "x", ""), Gpu(1, "y", "")))]))
    parts = [device for window in windows.close_all() for device in window.devices]
    for device in report(*groups).devices:
        busy = ticks(e for group in groups for e in group if e.timed and getattr(e, "gpu", "") == device.gpu)
        others = set(range(device.start_ns, device.start_ns + device.span_ns)) - busy
        assert (device.paused_ns, device.idle_ns) == (len(others & ticks(marks)), len(others - ticks(marks)))
        assert sum(cause.total_ns for cause in device.idle_causes) == device.idle_ns
        assert sum(part.paused_ns for part in parts if part.gpu == device.gpu) >= device.paused_ns


def of_span(span, *groups, **options):
    analysis = Analysis(span, **options)
    for batch in itertools.chain.from_iterable(map(batches, groups)):
        analysis.add(batch)
    return analysis.report()


@given(split_events, spans)
def test_a_span_cuts_totals_but_never_means_or_maxima(groups, span):
    since, until = span[0], span[1] + 1
    kernels = [event for group in groups for event in group if event.timed and isinstance(event, Kernel)]
    for row in of_span((since, until), *groups).kernels:
        own = [k for k in kernels if k.name == row.name]
        started = [k for k in own if since <= k.start_ns < until]
        described = started or [k for k in own if k.start_ns < since < k.end_ns]
        assert row.count == len(started)
        assert row.total_ns == sum(len(ticks([k]) & set(range(since, until))) for k in own)
        assert row.mean_ns == round(sum(k.duration_ns for k in described) / len(described))
        assert row.max_ns == max(k.duration_ns for k in described)
        assert (row.max_at_ns, row.max_ns) in [(k.start_ns, k.duration_ns) for k in described]


def test_windows_of_the_same_kernels_do_not_differ_wherever_their_edges_fall():
    windows = Windows(1000)
    windows.add(Batch.of([Kernel("k", start, start + 700, gpu="x") for start in range(1000, 9000, 800)]))
    parts = [part for part in windows.close_all() if part.counts["kernel"]]
    assert {(row.mean_ns, row.shapes[0].mean_ns) for part in parts for row in part.kernels} == {(700, 700)}
    for before, after in itertools.pairwise(parts):
        changes = streamprof.diff(before, after)
        assert (changes.kernels[0].change, changes.kernels[0].added_ns, changes.kernel_total.change) == (0, 0, 0)


def test_a_cut_copy_keeps_its_rate_and_its_pageable_time_is_cut_too():
    copy = Memcpy("", 100, 600, bytes=2000, direction="HtoD", src_memory="pageable")
    (first,), (second,) = (of_span(span, [copy]).copies for span in [(1, 200), (200, 900)])
    assert (first.bytes_per_second, first.pageable_ns, first.tiny_ns) == (4e9, 100, 100)
    assert (second.bytes, second.pageable_ns, second.tiny_ns) == (0, 400, 400)


def test_late_work_is_counted_whole_and_its_time_once():
    analysis, late = Analysis((300, 400)), Batch.of([Kernel("long", 150, 330, gpu="x")])
    analysis.add_late(late)
    analysis.add(late)
    (row,) = analysis.report().kernels
    assert (row.count, row.total_ns, row.mean_ns, row.max_ns) == (1, 180, 180, 180)


def test_ranges_and_calls_count_where_they_end_unless_every_overlap_is_asked_for():
    story = [Range("step", 10, 90, tid=1), ApiCall("wait", 45, 70, tid=1), ApiCall("before", 20, 40, tid=1)]
    assert of_span((41, 50), story).ranges == of_span((41, 50), story).api == []
    result = of_span((40, 50), story, overlapping=True)
    assert [(row.name, row.count, row.total_ns, row.mean_ns) for row in result.ranges + result.api] == [
        ("step", 1, 10, 80),
        ("wait", 1, 5, 25),
    ]


def range_shares(groups):
    analysis, shares = Analysis(), RangeShares()
    for group in groups:
        analysis.add(Batch.of(group))
        shares.add(Batch.of(group))
    names = [row.name for row in analysis.report().ranges]
    return dict(zip(names, shares.of(names), strict=True))


@pytest.mark.parametrize("unit", [1, 10**17])
def test_ranges_shares_are_right_however_far_apart_they_are(unit):
    spans = {"a": [(5, 8), (1, 6)], "b": [(7, 9), (2, 3)]}
    groups = [[Range(name, a * unit, b * unit, tid=tid)] for tid in range(9) for name in spans for a, b in spans[name]]
    assert range_shares(groups) == {"a": 7 / 8, "b": 3 / 8}


def test_a_range_that_the_shares_were_never_given_has_none():
    shares = RangeShares((20, 60))
    shares.add(Batch.of([Range("step", 10, 50), Range("op", 15, 35), Range("untimed", 0, 0)]))
    assert shares.of(["step", "op", "earlier"]) == [1, 0.5, None]


ranges = st.builds(
    lambda name, span, tid: Range(name, *span, tid=tid), st.sampled_from("abc"), spans, st.integers(1, 2)
)


@given(st.lists(st.lists(ranges, min_size=1), min_size=1, max_size=4))
def test_a_ranges_share_counts_each_moment_of_a_thread_once(groups):
    def covered(names):
        return sum(
            len(ticks(r for group in groups for r in group if r.tid == tid and r.name in names)) for tid in (1, 2)
        )

    shares = range_shares(groups)
    assert shares == {name: covered(name) / max(covered("abc"), 1) for name in shares}


@pytest.mark.parametrize("threads", [1, 1000])
def test_ranges_shares_stay_right_in_bounded_memory(monkeypatch, threads):
    monkeypatch.setattr(unions, "_MAX_INTERVALS", 64)
    steps = [
        [
            Range(name, 100 * step + 1, 100 * step + 1 + length, tid=step % threads)
            for name, length in [("op", 20), ("step", 80)]
        ]
        for step in range(300)
    ]
    assert range_shares(steps) == {"step": 1, "op": 0.25}
    if threads == 1:
        assert range_shares([*steps, [Range("epoch", 1, 30_001, tid=0)]]) == {"epoch": 1, "step": 0.8, "op": 0.2}


@pytest.mark.parametrize(
    ("text", "found"),
    [(" f<4, add<FLOAT>> ", True), ("at::native::f", True), ("f<…float", True), ("float…f<", False), ("f<5", False)],
)
def test_a_name_matches_whole_or_as_it_is_shown(text, found):
    assert matcher(text)("void at::native::f<4, at::native::Add<float> >(int)") == found


@pytest.mark.parametrize("ended_first", [False, True])
def test_a_process_that_has_ended_has_no_live_memory_in_any_order_of_arrival(ended_first):
    work = [Kernel("a", 1, 2, 7, gpu="x"), Memory("allocate", 1, 2, 7, gpu="x", live_bytes=100)]
    ended = [Process(pid=7, state="ended", gpus=(Gpu(0, "x", "GPU"),))]
    (device,) = (report(ended, work) if ended_first else report(work, ended)).devices
    assert (device.live_bytes, device.peak_bytes) == (0, 100)
