"""A part of a run has only the steps that lie wholly inside it, and never a model's layers."""

import json
import random

import pytest
from looping_jobs import STEP_US, accumulating, job_of, passes, set_up, token_loop, update
from simulated_job import MS, US, Job
from support import ask, cli, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import Range
from streamprof.analysis import slices
from streamprof.analysis.part import PartAnalysis
from streamprof.formats import recording_writer


def report_of_part(job, since, until, *more, stacks=True):
    if not stacks:
        job.forget_stacks()
    analysis = PartAnalysis(since, until)
    for batch in job.batches(*more, sampled=stacks):
        analysis.add(batch)
    return analysis.report()


def edges_of(job, *more):
    return job.analysed(*more).step_edges()[job.pid].tolist()


def recorded(job, folder):
    events = sorted(job.events, key=lambda event: event.end_ns)
    return write_recording(folder / "a.arrows", *(events[at : at + 100] for at in range(0, len(events), 100)))


@pytest.mark.parametrize("stacks", [True, False], ids=["stacks", "no stacks"])
@pytest.mark.parametrize("step", STEP_US, ids=lambda step: step.__name__)
def test_any_part_has_steps_of_the_right_length_or_none(step, stacks):
    job, choose, step_ns = job_of(step), random.Random(0), STEP_US[step] * US
    first = edges_of(job)[7]
    for count in (0.5, 1.3, 2.4, 3.5, 7.5):
        since = first + choose.randrange(step_ns)
        report = report_of_part(job, since, since + round(count * step_ns), stacks=stacks)
        assert report.steps or count < 7
        if report.steps:
            assert report.steps.mean_ns == pytest.approx(step_ns, rel=0.03)
            assert report.steps.count <= count
        else:
            assert "too few whole steps" in report.verdict[1]
        assert "start-up" not in " ".join(report.verdict)


@pytest.mark.parametrize(
    ("since", "until", "count"), [(1.2, 1.7, 0), (0.5, 1.5, 0), (0.1, 2.9, 1), (1, 2, 1), (0.9, 3.1, 2), (0, 4, 4)]
)
def test_a_range_that_the_part_cuts_is_no_step(since, until, count):
    job, ranges = Job(), []
    for step in range(4):
        start = job.now
        accumulating(job, step)
        ranges.append(Range(f"ProfilerStep#{step}", start, job.now, job.pid, tid=job.pid))
    first, step_ns = edges_of(job, *ranges)[0], STEP_US[accumulating] * US
    steps = report_of_part(job, first + round(since * step_ns), first + round(until * step_ns), *ranges).steps
    assert (steps and (steps.count, steps.mean_ns)) == ((count, step_ns) if count else None)


def test_another_phase_has_its_own_steps():
    job = Job()
    set_up(job)
    for step in range(30):
        accumulating(job, step)
    since = job.gpu_free
    for step in range(30):
        token_loop(job, step)
    assert report_of_part(job, since, job.gpu_free).steps.mean_ns == pytest.approx(STEP_US[token_loop] * US, rel=0.03)


def test_the_command_reads_the_steps_around_a_short_part(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_writer, "_MIN_STORED_ROWS", 1)
    job = job_of(lambda job, step: [*(passes(job) for _ in range(16)), update(job)], count=10)
    since = edges_of(job)[5] + MS - 10**18
    done = cli("report", recorded(job, tmp_path), "--json", "--from", f"{since}ns", "--to", f"{since + 60 * MS}ns")
    report = json.loads(done.stdout)
    assert (report["steps"], report["counts"]["kernel"] > 300) == (None, True)


@pytest.mark.parametrize("sliced", [True, False])
async def test_a_selection_inside_a_step_has_none_and_one_of_a_file_has_each_whole_one(tmp_path, monkeypatch, sliced):
    monkeypatch.setattr(slices, "MAX_BYTES", slices.MAX_BYTES if sliced else -1)
    job = job_of(accumulating)
    edges = edges_of(job)
    path = recorded(job, tmp_path)
    async with streamprof.open(path) as profiler, connect(view_url(await profiler.serve()), max_size=None) as page:
        while not (await ask(page, "status"))["ended"]:
            pass

        async def steps(since, until):
            found = (await ask(page, "selected", span=[at - profiler.origin_ns for at in (since, until)]))["steps"]
            return found and (found["count"], found["mean_ns"])

        assert await steps(edges[10] + MS, edges[11] - MS) is None
        assert await steps(edges[10], edges[11]) == ((1, 29_500 * US) if sliced else None)
        assert await steps(edges[10] - MS, edges[18] + MS) == (8, 29_500 * US)
