"""The pprof export, as Go's pprof reads it."""

import json
import re
import subprocess
from collections import Counter

import pytest
from layered_job import STEPS, layered_job, record
from simulated_job import FILE, MS
from support import TRAIN, ask, cli, exported, report_on, require_program, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import Kernel, Memcpy
from streamprof.analysis import work_keys


def pprof(path, *options):
    command = [require_program("go"), "tool", "pprof", "-unit=ns", *options, path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=100)
    assert done.stderr == ""
    return done.stdout


def traces(path, of):
    """Returns the nanoseconds of each stack, whose frames are outermost first."""
    found = Counter()
    for trace in re.split(r"-+\+-+\n", pprof(path, "-traces", "-lines", f"-sample_index={of}"))[1:-1]:
        ns, _, frames = trace.strip().partition(" ")
        found[tuple(frame.strip() for frame in reversed(frames.splitlines()))] += int(ns.removesuffix("ns"))
    return +found


def totals(path):
    return traces(path, "gpu").total(), traces(path, "idle").total()


def totals_of(report):
    return report.gpu_work_ns, sum(device.idle_ns for device in report.devices)


@pytest.fixture
def recording(tmp_path):
    """The job ends with work that has no stack."""
    job = layered_job()
    end, place = max(event.end_ns for event in job.events), {"pid": 7, "gpu": "other"}
    bare = Kernel("flash", end, end + 5, **place), Memcpy("Memcpy HtoD", end + 105, end + 112, **place)
    return record(tmp_path, job, *bare)


async def test_times_are_by_stack_and_add_up_to_the_reports(recording, tmp_path):
    cli("export", recording, "-o", path := tmp_path / "a.pprof", check=True)
    gpu, idle, report = traces(path, "gpu"), traces(path, "idle"), await report_on(recording)
    assert (gpu.total(), idle.total()) == totals_of(report)
    (flash,) = (stack for stack in gpu if stack[-1] == "flash" and len(stack) > 2)
    assert (flash[:2], gpu[flash]) == ((f"<module> {FILE}:1", f"main {FILE}:20"), STEPS * 2 * MS)
    assert (gpu["(no Python stack)", "flash"], gpu["(no Python stack)", "(memcpy)"]) == (5, 7)
    assert idle["(no Python stack)",] >= 100
    asleep = sum(ns for stack, ns in idle.items() if stack[-1] == "(sleeping)")
    assert asleep == next(row.idle_ns for row in report.sites if row.site == f"{FILE}:50") > 0
    assert "Type: gpu" in pprof(path, "-top")


async def test_a_source_with_no_stacks_has_its_kernels_whole_names(tmp_path):
    (path,) = await exported(TRAIN, tmp_path / "a.pprof")
    report, gpu = await report_on(TRAIN), traces(path, "gpu")
    assert totals(path) == totals_of(report)
    assert all(gpu["(no Python stack)", row.name] == row.total_ns for row in report.kernels)


async def test_totals_hold_when_a_table_overflows_and_when_there_is_nothing(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(work_keys, "_MAX_SIZED_KEYS", 1)
    monkeypatch.setattr(work_keys, "_MAX_KEYS", 1)
    (path,) = await exported(recording, tmp_path / "a.pprof")
    assert totals(path) == totals_of(await report_on(recording))
    (path,) = await exported(write_recording(tmp_path / "empty.arrows"), tmp_path / "empty.pprof")
    assert totals(path) == (0, 0)


@pytest.mark.parametrize("span", [None, [62 * MS, 364 * MS]])
async def test_the_dashboard_offers_it_with_the_pages_figures(recording, tmp_path, span):
    async with streamprof.open(recording) as profiler, connect(view_url(await profiler.serve())) as page:
        while not (await ask(page, "status"))["ended"]:
            pass
        shown = [(await ask(page, "flames", width=100, of=of, span=span))["whole_ns"] for of in ("gpu", "idle")]
        await page.send(json.dumps({"ask": "download", "span": span, "format": ".pprof"}))
        (tmp_path / "a.pprof").write_bytes(await page.recv())
    assert list(totals(tmp_path / "a.pprof")) == shown
    assert all(shown)
