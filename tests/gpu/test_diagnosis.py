"""Unchanged jobs get the right line. Each job needs the GPU to itself.

A line marked `# cause` is the right first answer. STREAMPROF_TEST_RECORDINGS may name a folder for the recordings.
A job that already has one there is not run again.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import cli, report_on, shared, trace

from streamprof import Kernel

JOBS = Path(__file__).parent / "jobs"
SHARED = ["vision_train", "lightning_bert", "compiled", "graph_server"]
SLOW = {
    "busy_thread": (40, "gil_contention"),
    "checkpoints": (110, "checkpoints_and_logging"),
    "full_precision": (100, "no_tensor_cores"),
    "pageable_upload": (120, "pageable_copies"),
    "read_back": (120, "sync_after_launch"),
    "stencil": (500, "unfused_elementwise"),
    "token_loop": (200, "recompilation"),
    "varying_lengths": (80, "host_stalls"),
}
HEALTHY = {"healthy_accumulation": 30, "healthy_jax": 200}
MENDABLE = [name for name in SLOW if "mended" in (JOBS / f"{name}.py").read_text()]


def script(name):
    return (shared(f"jobs/{name}.py") if name in SHARED else JOBS / f"{name}.py").resolve()


def marked(name, mark="# cause"):
    lines = enumerate(script(name).read_text().splitlines(), 1)
    return {f"{script(name)}:{number}" for number, line in lines if f"  {mark}" in line}


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    folder = Path(os.environ.get("STREAMPROF_TEST_RECORDINGS") or tmp_path_factory.mktemp("recordings"))

    async def of(name, *arguments):
        if not (path := folder / f"{'_'.join([name, *arguments])}.arrows").exists():
            done = cli("run", "--no-serve", "--record", path, "--", sys.executable, script(name), *arguments)
            assert done.returncode == 0, done.stderr
        return await report_on(path)

    return of


@pytest.mark.parametrize("name", SHARED)
async def test_nearly_all_time_has_a_line_and_the_marked_lines_lead(report, name):
    result = await report(name)
    sites, steady = result.sites, result.steady
    gpu_share = sum(row.gpu_ns for row in sites) / result.gpu_work_ns
    idle_share = sum(row.idle_ns for row in steady.sites) / steady.idle_ns
    print(f"with a line: {gpu_share:.1%} of GPU time, {idle_share:.1%} of steady idle time")
    assert (gpu_share >= 0.95, idle_share >= 0.9, result.notes) == (True, True, [])
    # These are the lines that the report's table shows.
    leading = {
        row.site
        for key in ("idle_ns", "gpu_ns")
        for row in sorted(steady.sites, key=lambda row: -getattr(row, key))[:5]
    }
    beside = {why.waiting_for for row in steady.sites for why in row.idle_reasons}
    assert marked(name) | marked(name, "# lesser cause") <= leading | beside


async def test_llamas_graph_has_the_lines_and_counts_of_its_eager_run():
    program = (
        "import llama, streamprof; model, x = llama.build(); graph, _ = llama.captured(model, x)\n"
        "with streamprof.range('eager'): model(x)\n"
        "graph.replay(); llama.torch.cuda.synchronize()"
    )
    run = await trace(sys.executable, "-c", program, cwd=shared("jobs"))
    run.assert_whole()
    eager = Counter((kernel.site, kernel.operator) for kernel in run.of(Kernel) if kernel.range == "eager")
    replayed = Counter((kernel.site, kernel.operator) for kernel in run.of(Kernel) if kernel.graph_id)
    # The head is a layer of PyTorch's own, so its line is the one that calls the model.
    source = shared("jobs/llama.py").resolve()
    capturing = source.read_text().splitlines().index("        logits = model(x)") + 1
    assert eager.pop(("<string>:2", "aten::linear")) == replayed.pop((f"{source}:{capturing}", "aten::linear")) == 1
    assert replayed == eager
    assert eager.total() > 200


@pytest.mark.parametrize("name", [*SHARED, *SLOW])
async def test_the_first_finding_names_the_cause(report, name):
    result = await report(name)
    assert marked(name) & set(result.findings[0].sites), str(result)
    assert name in SHARED or (result.steps.count, result.findings[0].id) == SLOW[name]


@pytest.mark.parametrize("name", HEALTHY)
async def test_a_healthy_job_has_no_finding(report, name):
    result = await report(name)
    assert (result.steps.count, result.findings) == (HEALTHY[name], []), str(result)
    assert result.steady.busy_share > 0.95


@pytest.mark.parametrize("name", MENDABLE)
async def test_taking_the_advice_saves_about_the_time_at_stake(report, name):
    before, after = await report(name), await report(name, "mended")
    # Tracing's own cost is no part of a stake, so it is no part of what is saved either.
    saved_ns = sum(sign * one.steps.mean_ns * (1 - one.tracing_share) for sign, one in ((1, before), (-1, after)))
    stake_ns = before.findings[0].at_stake_ns / before.steps.steady_count
    print(
        f"a step: {before.steps.mean_ns / 1e6:.2f} to {after.steps.mean_ns / 1e6:.2f} ms; {stake_ns / 1e6:.2f} at stake"
    )
    assert saved_ns == pytest.approx(stake_ns, rel=0.3)
