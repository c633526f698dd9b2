"""Steps are found from launches, and their time adds up."""

import asyncio
import json
from pathlib import Path
from urllib.request import urlopen

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from looping_jobs import (
    STEP_US,
    accumulating,
    evaluating,
    job_of,
    logging,
    passes,
    set_up,
    token_loop,
    training,
    update,
)
from msgspec.structs import replace
from simulated_job import MS, TORCH, US, Job, origin, site
from support import cli, exported, report_on, shared, write_recording

import streamprof
from streamprof import Frame, Kernel, Pause, Range, Step
from streamprof.analysis import time_use
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.steps import budgets, finder
from streamprof.analysis.steps.events import StepEvents

with_and_without_stacks = pytest.mark.parametrize("stacks", [True, False], ids=["stacks", "no stacks"])


def assert_adds_up(budget):
    assert sum(budget.stages.values()) == sum(budget.classes.values()) == budget.busy_ns
    assert budget.busy_ns + sum(budget.idle.values()) == budget.total_ns
    assert min([*budget.stages.values(), *budget.classes.values(), *budget.idle.values()]) > 0


@with_and_without_stacks
@pytest.mark.parametrize("step", STEP_US, ids=lambda step: step.__name__)
def test_the_step_is_found_and_start_up_and_teardown_are_left_out(step, stacks):
    report = job_of(step).analysed(stacks=stacks).report()
    assert report.steps.count == 40
    assert report.steps.mean_ns == pytest.approx(STEP_US[step] * US, rel=0.03)
    assert report.steady.busy_share > 0.94 > 0.3 > report.busy_share
    assert (report.steady.startup_ns // 10**9, report.steady.teardown_ns // 10**9) == (2, 1)
    assert "normal_kernel" in {row.name for row in report.kernels} - {row.name for row in report.steady.kernels}
    assert report.steps.other_phases_ns == (4 * 20 * 3600 * US if step is evaluating else 0)
    assert "unknown" not in report.steps.budget.idle
    assert_adds_up(report.steps.budget)


@pytest.mark.parametrize("step", STEP_US, ids=lambda step: step.__name__)
def test_a_run_that_is_analysed_in_pieces_has_the_same_steps(monkeypatch, step):
    whole = job_of(step, 120).analysed().report()
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 1500)
    monkeypatch.setattr(finder, "_MAX_LAUNCHES", 1500)
    monkeypatch.setattr(budgets, "_MAX_ROWS", 64)
    analysis = job_of(step, 120).analysed()
    report, bars = analysis.report(), analysis.step_bars()
    assert report.steps.count == 120
    assert report.steps.mean_ns == pytest.approx(whole.steps.mean_ns, rel=0.01)
    assert abs(report.steady.end_ns - whole.steady.end_ns) <= whole.steps.mean_ns * 1.01
    assert report.steady.busy_ns + report.steady.idle_ns == report.steady.end_ns - report.steady.start_ns
    assert len(bars) <= 64 + 2 * 16
    assert [bar.start_ns for bar in bars[1:]] == [bar.end_ns for bar in bars[:-1]]
    assert sum(bar.steps for bar in bars if bar.phase == "steady") == report.steps.steady_count


def test_a_step_may_have_more_events_than_are_analysed_at_once(monkeypatch):
    job = Job()
    for _ in range(20):
        began = job.now
        for _ in range(100):
            training(job, 0)
        job.synchronize(40)
        job.events.append(Range("step", began, job.now, job.pid, tid=job.pid))
    whole = job.analysed().report()
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 1500)
    report = job.analysed().report()
    assert len(job.events) / 20 > 2 * 1500
    assert (report.steps.count, report.steps.steady_count) == (20, 19)
    assert report.steps.budget.classes == whole.steps.budget.classes
    assert report.steady.busy_ns + report.steady.idle_ns == report.steady.end_ns - report.steady.start_ns


def test_the_budget_has_stages_classes_and_reasons_and_a_slow_step_says_what_differs():
    def step(job, number):
        job.run(18, 500 * MS if number == 20 else 0, state="gc")
        training(job, number)
        job.synchronize(25)

    steps = job_of(step, 41).analysed().report().steps
    assert steps.budget.stages == {
        "forward": 3600 * US,
        "backward": 3600 * US,
        "optimizer": 300 * US,
        "other": 100 * US,
    }
    assert steps.budget.classes == {
        "gemm": 4800 * US,
        "elementwise": 1500 * US,
        "normalisation": 1200 * US,
        "other": 100 * US,
    }
    assert steps.budget.idle["gc"] == pytest.approx(500 * MS / 40, rel=0.01)
    assert [(slow.number, slow.difference) for slow in steps.slowest] == [(20, "500 ms more idle (collecting garbage)")]


@pytest.mark.parametrize("held", [1500, 4000])
def test_of_equally_slow_steps_the_first_are_listed_however_the_run_is_divided(monkeypatch, held):
    def step(job, number):
        job.run(18, 5 * MS if number % 10 == 5 else 0, state="gc")
        training(job, number)
        job.synchronize(25)

    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", held)
    monkeypatch.setattr(budgets, "_MAX_ROWS", 128)
    assert [slow.number for slow in job_of(step, 400).analysed().report().steps.slowest] == [5, 15, 25, 35, 45]


def test_communication_gets_only_the_time_that_no_other_work_has():
    job, beside = Job(), []
    for step in range(20):
        start = max(job.now, job.gpu_free) + 10 * US
        fields = {"gpu": "gpu", "launch_ns": job.now + 1, "stream": 2}
        beside.append(Kernel("ncclDevKernel_AllReduce", start, start + 7300 * US + MS, job.pid, **fields))
        passes(job)
        job.gpu_free = beside[-1].end_ns
        update(job)
        job.synchronize(step)
    report = job.analysed(*beside).report()
    budget = report.steps.budget
    assert report.verdict[1] == "For 12% of a step it only communicates, or waits for another rank."
    assert budget.classes["gemm"] == 4800 * US
    assert budget.classes["communication"] == pytest.approx(MS, rel=0.02)
    assert_adds_up(budget)


@with_and_without_stacks
def test_compiling_again_in_mid_run_is_not_start_up(stacks):
    def step(job, number):
        if number == 20:
            job.run(20, 3000 * MS)
            job.load_module()
        training(job, number)

    report = job_of(step).analysed(stacks=stacks).report()
    assert (report.steps.count, report.steady.startup_ns // 10**9) == (40, 2)
    assert (report.findings[0].id, report.findings[0].sites) == ("recompilation", [site(20)] * stacks)
    assert report.findings[0].at_stake_ns == pytest.approx(2850 * MS, rel=0.01)


def test_an_autotuner_is_start_up_although_it_repeats_for_longer():
    job = Job()
    for candidate in range(100):
        job.run(3, 30 * MS)
        job.load_module()
        job.launch(3, 5 * MS, "compare")
        job.launch(3, MS, f"candidate {candidate % 3}")
    for _ in range(200):
        job.replay(20, [MS] * 5)
    report = job.analysed(stacks=False).report()
    assert (report.steps.count, report.steps.mean_ns, report.findings) == (200, 5 * MS, [])
    assert report.steady.kernels[0].name.startswith("node")


def test_an_autotuner_that_waits_for_each_launch_is_not_joined_to_a_loop_that_waits_too():
    job = Job()
    for trial in range(300):
        job.launch(3, 50 * US, "delay")
        job.launch(3, 50 * US, f"candidate {trial % 3}")
        job.synchronize(3)
    for _ in range(100):
        job.run(18, 30 * MS)
        job.copy(19, 200 * US, "HtoD", 10**7)
        job.replay(19, [20 * US] * 26)
        job.synchronize(20)
    report = job.analysed().report()
    assert (report.steps.count, report.findings[0].sites) == (100, [site(18)])


def test_a_graph_is_the_same_after_its_nodes_have_been_updated_from_another_stack():
    job = Job()
    for _ in range(20):
        job.replay(20, [MS] * 5)
    job.events[1:6] = [replace(node, **origin(90, Frame(f"{TORCH}/_ops.py", 1, "build"))) for node in job.events[1:6]]
    assert job.analysed().report().steps.count == 20


def test_a_later_loop_takes_over_from_one_that_has_ended(monkeypatch):
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 1000)
    monkeypatch.setattr(finder, "_MAX_LAUNCHES", 1000)
    job = Job()
    for step in range(100):
        token_loop(job, step)
    for step in range(300):
        training(job, step)
    steps = job.analysed().report().steps
    assert steps.mean_ns == 7600 * US
    assert steps.count >= 270


@pytest.mark.parametrize("name", ["ProfilerStep#{}", "step", "train_step {}"])
def test_ranges_mark_the_steps_where_they_exist(name):
    job, ranges = Job(), []
    for step in range(3):
        start = job.now
        for _ in range(5):
            training(job, step)
        ranges.append(Range(name.format(step), start, job.now, job.pid, tid=job.pid))
    steps = job.analysed(*ranges).report().steps
    assert (steps.count, steps.mean_ns, steps.range) == (3, 5 * 7600 * US, name.rstrip(" #{}"))


def test_it_says_so_when_nothing_repeats():
    job = Job()
    set_up(job)
    for number in range(50):
        job.launch(number + 10, MS, f"kernel {number}")
    report = job.analysed().report()
    assert (report.steps, report.steady) == (None, None)
    assert "No whole step repeats" in str(report)


def test_a_step_with_a_pause_in_it_is_not_timed():
    pauses = []

    def step(job, number):
        if number == 20:
            job.synchronize(9)
            pauses.append(Pause("paused", job.now, job.now + 900 * MS, job.pid))
            job.run(9, 900 * MS)
        training(job, number)

    job = job_of(step)
    report = job.analysed(*pauses).report()
    assert (report.steps.steady_count, report.steps.max_ns, report.findings) == (38, 7600 * US, [])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 900), st.integers(0, 3000), st.booleans()), min_size=1, max_size=7
    ),
    st.integers(1, 9),
)
def test_any_job_has_budgets_that_add_up_and_stakes_that_count_once(body, steps):
    job = Job()
    for _ in range(steps):
        for kernel, host_us, gpu_us, waits in body:
            job.run(10, host_us * US)
            job.launch(20 + kernel, gpu_us * US + 1, f"k{kernel}")
            if waits:
                job.synchronize(30)
    analysis = job.analysed()
    report = analysis.report()
    for bar in analysis.step_bars():
        assert_adds_up(bar.budget)
    if steady := report.steady:
        assert steady.busy_ns + steady.idle_ns == steady.end_ns - steady.start_ns
        assert sum(finding.at_stake_ns for finding in report.findings) <= steady.idle_ns + len(body) * 8
        assert report.findings or steady.busy_share >= 0.9


@pytest.mark.parametrize("live", [True, False])
def test_step_events_are_those_of_the_report_and_never_a_models_layers(live):
    job, maker = job_of(accumulating), StepEvents(live=live)
    batches = [batch for batch in maker.among(job.batches(rows=50)) if batch.kind == "step"]
    early = sum(map(len, batches))
    steps = [step for batch in batches + maker.among([], ended=True) for step in batch]
    bars = job.analysed().step_bars()
    assert [(step.number, step.end_ns) for step in steps] == [(bar.number, bar.end_ns) for bar in bars]
    assert {(step.kernels, step.gpu, step.tid) for step in steps} == {(151, "gpu", job.pid)}
    assert early >= 30 if live else early == 0


def test_diff_compares_the_step_and_its_parts():
    def waiting(job, number):
        training(job, number)
        job.synchronize(25)
        job.run(26, 20 * MS, state="sleep")

    result = streamprof.diff(*(job_of(step).analysed().report() for step in (waiting, training)))
    assert result.step.change == pytest.approx(7.6 / 27.6 - 1, abs=0.01)
    assert (result.step_parts[0].name, result.step_parts[0].added_ns) == ("idle: sleeping", -20 * MS)


@pytest.mark.parametrize(
    ("name", "count", "mean_ms", "busy", "first"),
    [
        ("vision_train", 45, 377, 0.10, "data_loading"),
        ("lightning_bert", 80, 117, 0.83, "host_stalls"),
        ("compiled", 600, 14, 0.25, "recompilation"),
        ("graph_server", 1000, 2.4, 0.54, "host_stalls"),
        ("ddp", 30, 65, None, "straggler"),
    ],
)
async def test_real_jobs_without_stacks(name, count, mean_ms, busy, first):
    report = await report_on(shared(f"recordings/{name}.arrows"))
    assert (report.steps.count, report.steps.mean_ns / MS) == pytest.approx((count, mean_ms), rel=0.1)
    assert busy is None or report.steady.busy_share == pytest.approx(busy, abs=0.05)
    assert report.findings[0].id == first
    assert not {"pageable_copies", "communication_not_overlapped"} & {finding.id for finding in report.findings}
    assert_adds_up(report.steps.budget)


def recorded(tmp_path):
    def step(job, number):
        job.run(18, 500 * MS if number == 30 else 0, state="gc")
        training(job, number)
        job.synchronize(25)

    job = job_of(step)
    return write_recording(tmp_path / "a.arrows", [*job.events, *job.samples()])


async def test_only_a_subscriber_that_names_steps_gets_them(tmp_path):
    async with streamprof.open(recorded(tmp_path)) as profiler:
        assert "step" not in {event.kind async for event in profiler.events()}
        assert [step.number async for step in profiler.events(Step, min_duration_ns=100 * MS)] == [0, 30]
        assert len(profiler.events("step").drain()) == 40
    assert len(cli("tail", tmp_path / "a.arrows", "--kind", "step").stdout.splitlines()) == 40


@pytest.mark.parametrize(("rule", "count"), [("step>3x", 1), ("step>400ms", 2), ("step>100x", 0)])
async def test_a_slow_step_fires_a_snapshot(tmp_path, rule, count):
    async with streamprof.open(recorded(tmp_path)) as profiler:
        trigger = profiler.trigger(rule, to=tmp_path / "snapshots", before=0, after=0, cooldown=0)
        await profiler.wait()
    assert [snapshot.reason[:18] for snapshot in trigger.snapshots][::-1][:1] == ["a step took 508 ms"][:count]
    assert len(trigger.snapshots) == count


async def test_live_steps_reach_subscribers_and_metrics(cuda):
    async with streamprof.profile() as profiler:
        steps, url = profiler.events(Step), await profiler.serve()
        for _ in range(30):
            cuda.launch("gemm", count=3, ns=1e5)
            cuda.launch("adam", ns=1e5)
        await profiler.analyze().report()
        metrics = await asyncio.to_thread(lambda: urlopen(url.replace("/?", "/metrics?")).read().decode())
    assert [step.kernels for step in steps.drain()] == [4] * 30
    assert "streamprof_steps_total 30.0" in metrics
    assert 'streamprof_step_part_seconds{part="gemm"}' in metrics


async def test_an_export_for_another_viewer_has_steps_and_reads_back_the_same(tmp_path):
    (path,) = await exported(recorded(tmp_path), tmp_path / "a.json")
    events = json.loads(Path(path).read_text())["traceEvents"]
    assert sum(event.get("name") == "step" and event["ph"] == "X" for event in events) == 40
    before, after = [await report_on(one) for one in (tmp_path / "a.arrows", path)]
    assert (after.counts, after.steps.count) == (before.counts, 40)


def test_report_and_diff_take_a_span(tmp_path):
    path = recorded(tmp_path)
    early, late = (
        json.loads(cli("report", path, "--json", *span).stdout) for span in (["--to", "2.2s"], ["--from", "2.2s"])
    )
    whole = json.loads(cli("report", path, "--json").stdout)
    assert (early["start_ns"], early["end_ns"]) == (10**18, late["start_ns"])
    assert early["counts"]["kernel"] + late["counts"]["kernel"] == whole["counts"]["kernel"]
    assert early["devices"][0]["idle_ns"] + late["devices"][0]["idle_ns"] == whole["devices"][0]["idle_ns"]
    assert ([one["id"] for one in early["findings"]], late["findings"][0]["id"]) == ([], "garbage_collection")
    assert "Steady step: 7.61 ms → 7.61 ms" in cli("diff", path, path, "--from", "2.05s", "--to", "2.2s").stdout


def test_a_backlog_gives_the_same_answer_although_its_kernels_come_before_their_launches(monkeypatch):
    whole = job_of(logging, 120).analysed().report()
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", 1000)
    analysis = Analysis()
    analysis.add_together(sorted(job_of(logging, 120).batches(rows=10**6), key=lambda batch: batch.type is not Kernel))
    assert analysis._time.backlog.count <= 750
    report = analysis.report()
    assert (report.late, report.steps.count, report.devices) == (0, 120, whole.devices)
