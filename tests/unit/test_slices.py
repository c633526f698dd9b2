"""A long selection of a file is made from the totals of slices, and has the figures that all its events give."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace
from simulated_job import MS, TORCH, US, Job
from simulated_ranks import Ranks, batches
from support import DECODE, TRAIN, ask, read_all, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import ApiCall, Frame, HostSample, Kernel, Loss, Memory, Pause, Process, Range, RankSummary
from streamprof.analysis import slices, time_use
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.sliced import SlicedAnalysis
from streamprof.model.batch import merged_as_they_come
from streamprof.net.dashboard import spans

EPOCH = 10**18
FETCH = (Frame(f"{TORCH}/utils/data/_utils/fetch.py", 50, "fetch"), Frame("/home/me/data.py", 9, "load"))
LOADER = Frame(f"{TORCH}/utils/data/dataloader.py", 700, "__next__")
FROM_STEPS = {"steps", "steady", "findings", "verdict", "tracing_share"}


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_EVENTS", 800)
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 3000)


def training(seed, pid=7, gpu="gpu", steps=400):
    """Returns its events, and the end of each step."""
    job, choose, ends = Job(pid), random.Random(seed), []
    job.launch(3, 300 * MS, "autotune")
    job.synchronize(3)
    for step in range(steps):
        began = job.now
        job.run(10, 90 * MS if step % 37 == 20 else choose.randrange(MS, 3 * MS), LOADER)
        job.copy(11, 200 * US, "HtoD", 10**6, "pageable")
        for layer in range(12):
            job.run(20 + layer, choose.randrange(200 * US))
            job.launch(20 + layer, choose.randrange(10 * US, 300 * US), f"layer{layer}", stage="forward")
        job.synchronize(14)
        ends.append(job.gpu_free)
        job.events += [
            Range("batch", began, job.now, pid, tid=pid),
            Memory("alloc", began, began, pid, live_bytes=choose.randrange(10**9)),
            ApiCall("cudaMalloc", job.now - 2, job.now - 1, pid, tid=99, result=2, error="out of memory"),
            HostSample("worker", began, job.now, pid + 100, tid=1, worker=0, stack=FETCH, site="/home/me/data.py:9"),
        ]
    return [replace(one, gpu=gpu) if hasattr(one, "gpu") else one for one in (*job.events, *job.samples())], ends


def arriving(events):
    ordered = sorted(events, key=lambda event: event.end_ns)
    return [batches(ordered[first : first + 300]) for first in range(0, len(ordered), 300)]


def whole_run(groups):
    whole = Analysis(sliced=True)
    for group in groups:
        whole.add_together(group)
    return whole


def both_ways(events, span):
    """Returns the analyses with and without slices, and the share of the events that the first had to read."""
    groups, counts = arriving(events), []

    def read(since, until):
        near = [
            batch if batch.type is Process else batch.where((batch["end_ns"] >= since) & (batch["start_ns"] <= until))
            for group in groups
            for batch in group
        ]
        counts.append(sum(map(len, near)))
        return list(merged_as_they_come(filter(len, near), 500))

    sliced, plain = SlicedAnalysis.of(whole_run(groups), span), Analysis(span, overlapping=True)
    reach = span[0] - 400 * MS, span[1] + 400 * MS
    sliced.fill(read, reach, sliced.add)
    plain.add_together(read(*reach))
    return sliced, plain, sum(counts[:-1]) / counts[-1]


def without(value, *names):
    if isinstance(value, dict):
        return {name: without(one, *names) for name, one in value.items() if name not in names}
    return [without(one, *names) for one in value] if isinstance(value, list) else value


def assert_same_figures(sliced, plain):
    reports = [one.report(dict.fromkeys(plain.devices.spans(), one.span)) for one in (sliced, plain)]
    # Of several events that are equally long, either may be given. A line's idle time is an estimate from samples.
    ours, theirs = (without(report.to_dict(), "max_at_ns", "sites", *FROM_STEPS) for report in reports)
    assert ours == theirs
    ours, theirs = ({row.site: (row.count, row.gpu_ns) for row in report.sites if row.count} for report in reports)
    assert ours == theirs
    assert sliced.flames("gpu") == plain.flames("gpu")
    for table in ("kernels", "api", "copies"):
        ours, theirs = sliced.tables.stats[table], plain.tables.stats[table]
        for row in getattr(reports[0], table):
            assert ours.histogram(row.name, 32) == theirs.histogram(row.name, 32)
            assert ours.trend(row.name) == theirs.trend(row.name)
    return reports


@pytest.mark.parametrize("seed", range(6))
def test_any_long_span_has_the_figures_of_its_events(seed):
    (events, ends), choose = training(seed), random.Random(seed)
    events += training(seed + 100, 8, "second", steps=90)[0] if seed % 2 else []
    events += [Range("epoch", EPOCH, ends[-1], 7, tid=98), Loss("queue", ends[100], ends[100] + 5, count=3)]
    span = EPOCH + choose.randrange(200 * MS, 600 * MS), ends[-1] - choose.randrange(-100 * MS, 300 * MS)
    sliced, plain, share_read = both_ways(events, span)
    ours, theirs = assert_same_figures(sliced, plain)
    assert share_read < 0.5
    assert (ours.findings[0].id, ours.findings[0].sites) == ("data_loading", theirs.findings[0].sites)
    assert ours.findings[0].share == pytest.approx(theirs.findings[0].share, rel=0.05)
    assert ours.sites[0].idle_reasons[0].waiting_for == "/home/me/data.py:9"


def test_its_steps_are_those_of_the_whole_run_that_lie_inside_it():
    events, _ = training(0)
    ends = whole_run(arriving(events)).step_edges()[7].tolist()
    sliced, _, _ = both_ways(events, (ends[49] - MS, ends[349] + MS))
    report, bars = sliced.report(), sliced.step_bars()
    lengths = [end - start for start, end in pairwise(ends[49:350])]
    assert (report.steps.count, report.steps.steady_count, report.steps.max_ns) == (300, 300, max(lengths))
    assert (report.steady.start_ns, report.steady.end_ns) == (ends[49], ends[349])
    assert report.steady.busy_ns + report.steady.idle_ns == sum(lengths)
    assert report.steps.mean_ns == round(sum(lengths) / 300)
    assert [(bar.number, bar.end_ns) for bar in bars] == list(enumerate(ends[50:350]))
    assert sliced.step_edges()[7].tolist() == ends[49:350]


@pytest.mark.parametrize(
    "unusual",
    [
        lambda ends: Kernel("long", ends[100], ends[104], 7, gpu="gpu", stream=9),
        lambda ends: Kernel("so long that it comes late", ends[100], ends[200], 7, gpu="gpu", stream=9),
        lambda ends: Kernel("past the end", ends[340], ends[352], 7, gpu="gpu", stream=9),
        lambda ends: ApiCall("cudaEventSynchronize", ends[60], ends[300], 7, tid=97),
        lambda ends: ApiCall("cudaEventSynchronize", ends[200], ends[399], 7, tid=97),
        lambda ends: Pause("paused", ends[150] + 100 * US, ends[150] + 900 * US, 7),
    ],
    ids=["kernel", "late kernel", "kernel past the end", "late call", "late call past the end", "pause"],
)
def test_events_that_cross_the_edges_of_slices_count_once(unusual):
    events, ends = training(0)
    sliced, plain, _ = both_ways([*events, unusual(ends)], (ends[20], ends[350]))
    reports = [one.report() for one in (sliced, plain)]
    # Work that comes late leaves the causes of idle time approximate, in either.
    ignored = "max_at_ns", "sites", "idle_causes", "longest_gaps", "late", "notes", *FROM_STEPS
    assert without(reports[0].to_dict(), *ignored) == without(reports[1].to_dict(), *ignored)


@pytest.mark.parametrize("described", [True, False])
def test_ranks_wait_as_long_and_for_the_same_rank_and_line(described):
    ranks = Ranks(4, described=described).train(800, late=[2])
    sliced, plain, share_read = both_ways(ranks.events, (ranks.now[0] - 110_070 * MS, ranks.now[0] - 9_030 * MS))
    ours, theirs = assert_same_figures(sliced, plain)
    assert share_read < 0.4
    assert [row.late_count for row in ours.ranks] == [0, 0, 652, 0]
    ours, theirs = (next(one for one in report.findings if one.id == "straggler") for report in (ours, theirs))
    assert (ours.title, ours.sites, ours.at_stake_ns) == (theirs.title, theirs.sites, theirs.at_stake_ns)


def test_no_slices_are_kept_past_their_limit_or_of_ranks_that_send_summaries(monkeypatch):
    events, ends = training(0)
    summary = RankSummary("", ends[300], ends[301], 9, gpu="far")
    assert SlicedAnalysis.of(whole_run(arriving(events)), (ends[0], ends[-1]))
    assert not SlicedAnalysis.of(whole_run(arriving([*events, summary])), (ends[0], ends[-1]))
    monkeypatch.setattr(slices, "MAX_BYTES", 20_000)
    whole = whole_run(arriving(events))
    assert (whole.slices, whole.report().steps.count, len(whole._time.stretches)) == (None, 400, 0)


@pytest.mark.parametrize("path", [TRAIN, DECODE], ids=lambda path: path.stem)
async def test_the_page_gets_the_same_tables_of_a_real_recording(monkeypatch, tmp_path, path):
    events = sorted(await read_all(path), key=lambda event: event.end_ns)
    path = write_recording(tmp_path / "a.arrows", *(events[at : at + 1000] for at in range(0, len(events), 1000)))
    monkeypatch.setattr(slices, "SLICE_EVENTS", 1600)
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 16_000)
    answers, filled, fill = [], [], SlicedAnalysis.fill
    monkeypatch.setattr(SlicedAnalysis, "fill", lambda *arguments: filled.append(fill(*arguments)))
    async with streamprof.open(path) as profiler:
        url = view_url(await profiler.serve())
        steady = (await profiler.analyze().report()).steady
        span = [steady.start_ns + 3 * MS - profiler.origin_ns, steady.end_ns - 3 * MS - profiler.origin_ns]
        monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 10**6)
        for _ in range(2):
            async with connect(url, max_size=None) as page:
                while not (await ask(page, "status"))["ended"]:
                    pass
                answers.append(without(await ask(page, "selected", span=span), "max_at_ns", *FROM_STEPS))
            monkeypatch.setattr(spans.SlicedAnalysis, "of", lambda *_: None)
    assert len(filled) == 1
    assert answers[0] == answers[1]
