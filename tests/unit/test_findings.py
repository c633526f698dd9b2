"""Each finding names its line, and what mending it would save."""

import re

import pytest
from msgspec.structs import replace
from simulated_job import MS, TORCH, US, Job, site
from support import DECODE, FRAME_LOOP, TRAIN, cli, report_on, shared, write_recording

from streamprof import ApiCall, Frame, Gpu, Kernel, Process, Sample
from streamprof.analysis.classes import class_of
from streamprof.analysis.hardware import hardware_of, occupancy
from streamprof.analysis.markdown import as_markdown

STEPS = 40
H100 = "NVIDIA H100 80GB HBM3"
LOADER = Frame(f"{TORCH}/utils/data/dataloader.py", 1, "__next__")
SAVE = Frame(f"{TORCH}/serialization.py", 1, "save")
COMPILE = Frame(f"{TORCH}/_dynamo/convert_frame.py", 1, "__call__")


def stall(*frames, **how):
    def fault(job):
        job.synchronize(9)
        job.run(10, 30 * MS, *frames, **how)

    return fault


def kernel(name, count=1, **fields):
    return lambda job: [job.launch(10, 10 * MS // count, name, **fields) for _ in range(count)]


def checkpoint(job):
    job.copy(10, 10 * MS, "DtoH", 10**8, "pageable")
    job.synchronize(10)
    job.run(10, 20 * MS, SAVE)


def reading_back(job):
    for _ in range(50):
        job.synchronize(10)
        job.run(11, 95 * US)
        job.launch(11, 0, "sum")


def slow_launches(job):
    for _ in range(1000):
        job.run(10, 45 * US)
        job.launch(10, 0, "small")


def allocating(job):
    job.synchronize(9)
    job._call("cudaFree", 10, 2 * MS)
    job._call("cudaMalloc", 10, 3 * MS)


def tiny_copies(job):
    for _ in range(50):
        job.copy(10, 100 * US, "DtoD", 8)


# Each has what a step of 10 ms of healthy work also does, and the milliseconds a step that mending it would save.
FAULTS = {
    "data_loading": (stall(LOADER), 30),
    "garbage_collection": (stall(state="gc"), 30),
    "recompilation": (stall(COMPILE), 30),
    "gil_contention": (stall(state="gil", gil_site=site(10)), 30),
    "host_stalls": (stall(), 30),
    "checkpoints_and_logging": (checkpoint, 30),
    "sync_after_launch": (reading_back, 5),
    "launch_bound": (slow_launches, 37.6),
    "allocation_in_loop": (allocating, 5),
    "pageable_copies": (lambda job: job.copy(10, 10 * MS, "HtoD", 10**8, "pageable"), 8),
    "tiny_copies": (tiny_copies, 5),
    "no_tensor_cores": (kernel("ampere_sgemm_128x64_tn"), 8),
    "unaligned_gemms": (
        kernel("void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_64x64_tn_align2>(P)"),
        6,
    ),
    "layout_conversions": (kernel("void cudnn::ops::nchwToNhwcKernel<float>(P)"), 10),
    "unfused_elementwise": (kernel("void at::native::vectorized_elementwise_kernel<4, Add>(int)", 10), 7.2),
    "small_grids": (kernel("scan", grid=(4, 1, 1)), 7.5),
}


def analysed(fault, *more, stacks=True):
    job = Job()
    for _ in range(STEPS):
        fault(job)
        job.launch(20, 9 * MS, "nvjet_tst", grid=(132, 1, 1), block=(384, 1, 1), registers=168, stage="forward")
        job.launch(21, MS, "adam", grid=(1000, 1, 1), stage="optimizer")
    return job.analysed(Process(pid=job.pid, gpus=(Gpu(0, "gpu", H100),)), *more, stacks=stacks).report()


@pytest.mark.parametrize("id", FAULTS)
def test_each_fault_is_the_only_finding(id):
    fault, saving_ms = FAULTS[id]
    report = analysed(fault)
    (finding,) = report.findings
    assert (finding.id, finding.sites[0]) == (id, site(10))
    assert finding.at_stake_ns / report.steps.steady_count == pytest.approx(saving_ms * MS, rel=0.05)
    assert finding.share == pytest.approx(saving_ms * MS / report.steps.mean_ns, rel=0.05)
    assert report.steady.start_ns <= finding.start_ns < finding.end_ns <= report.steady.end_ns
    assert str(report).startswith("The GPU is busy")
    assert f"Fix first: {finding.title}, at job.py:10" in " ".join(report.verdict)


def test_a_healthy_job_has_none_and_its_deep_queue_is_called_healthy():
    report = analysed(lambda job: None)
    assert report.findings == []
    assert "That is healthy" in report.verdict[-1]
    assert report.kernels[0].shapes[0].occupancy == 12 / 64


def test_with_much_idle_time_its_finding_comes_before_a_greater_one():
    def faults(job):
        kernel("ampere_sgemm_128x64_tn")(job)
        job.synchronize(9)
        job.run(11, 3 * MS, state="sleep")

    findings = analysed(faults).findings
    assert [finding.id for finding in findings] == ["host_stalls", "no_tensor_cores"]
    assert findings[0].at_stake_ns < findings[1].at_stake_ns


def test_without_stacks_gaps_are_grouped_by_what_follows_them():
    def loading(job):
        job.synchronize(9)
        job.run(10, (1 + job.now % 997) * MS)
        job.copy(11, MS, "HtoD", 38_535_168)

    (finding,) = analysed(loading, stacks=False).findings
    assert (finding.id, finding.sites) == ("data_loading", [])
    assert re.search(r"in 39 gaps of .*, each before the same 38.5 MB upload", finding.evidence)


def test_tracings_own_cost_is_shown_and_not_blamed_on_the_job():
    job = Job()
    for _ in range(STEPS):
        job.replay(10, [US] * 300, call_ns=300 * US)
        job.synchronize(11)
    report = job.analysed().report()
    assert [(finding.id, finding.sites) for finding in report.findings] == [("tracing_cost", [])]
    assert "--graphs whole" in report.findings[0].advice
    assert report.steps.budget.idle["tracing"] == pytest.approx(300 * US, rel=0.03)
    assert report.tracing_share == pytest.approx(0.5, abs=0.01)


def test_one_step_with_far_more_work():
    job = Job()
    for step in range(STEPS):
        job.launch(20, (500 if step == 30 else 10) * MS, "nvjet")
        job.launch(21, MS, "adam", stage="optimizer")
    (finding,) = job.analysed().report().findings
    assert (finding.id, finding.at_stake_ns) == ("slow_step", pytest.approx(490 * MS, rel=0.01))
    assert "Step 30 took 501 ms" in finding.evidence


@pytest.mark.parametrize(("launch_ns", "id"), [(1, "queued_work"), (0, "unexplained_idle")])
async def test_idle_time_that_is_not_the_hosts(tmp_path, launch_ns, id):
    kernels = [Kernel("k", n * 10 * MS, n * 10 * MS + MS, gpu="x", launch_ns=n * launch_ns) for n in range(1, STEPS)]
    (finding,) = (await report_on(write_recording(tmp_path / "a.arrows", kernels))).findings
    assert (finding.id, finding.at_stake_ns) == (id, (STEPS - 2) * 9 * MS)


async def test_failed_calls(tmp_path):
    calls = (
        ApiCall("cudaMalloc", 5, 9, result=2, error="cudaErrorMemoryAllocation"),
        ApiCall("cudaEventQuery", 1, 2, result=600),
    )
    (finding,) = (await report_on(write_recording(tmp_path / "a.arrows", calls))).findings
    assert (finding.id, finding.title) == ("failed_calls", "1 CUDA call failed")


@pytest.mark.parametrize(
    ("recording", "found"),
    [
        (FRAME_LOOP, {"host_stalls", "allocation_in_loop", "sync_after_launch"}),
        (DECODE, {"launch_bound", "host_stalls"}),
        (TRAIN, set()),
    ],
)
async def test_real_recordings(recording, found):
    assert {finding.id for finding in (await report_on(recording)).findings} == found


async def test_gaps_of_uneven_lengths_in_one_range():
    report = await report_on(shared("inputs/uneven_loader.json"))
    assert (report.findings[0].at_stake_ns, report.devices[0].span_ns) == (4_530_070_000, 6_030_070_000)
    assert re.search(r"14 gaps .* inside next_batch", report.findings[0].evidence)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc", "convolution"),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16", "attention"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_64x64_8x5_tn_align1>(Params)", "gemm"),
        ("void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<float>(int)", "normalisation"),
        ("void at::native::elementwise_kernel<128, 4, convert<gemm>>(int)", "elementwise"),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(Args)", "communication"),
        ("void at::native::reduce_kernel<512, 1>(ReduceOp)", "other"),
    ],
)
def test_classes_go_by_a_kernels_own_name_and_not_its_arguments(name, expected):
    assert class_of("kernel", name) == expected


def test_occupancy_is_limited_by_warps_registers_shared_memory_or_blocks():
    hopper = hardware_of(H100)
    limits = [(256, 32, 0), (256, 64, 0), (128, 32, 100_000), (32, 16, 0), (128, 0, 0)]
    assert [occupancy(hopper, *launch) for launch in limits] == [1, 0.5, 0.125, 0.5, None]
    names = [
        "NVIDIA H100 PCIe",
        "NVIDIA A100-SXM4-40GB",
        "NVIDIA A10G",
        "NVIDIA A10",
        "NVIDIA H20",
        "NVIDIA GH200 480GB",
    ]
    assert [hardware_of(name).multiprocessors for name in names] == [114, 108, 80, 72, 78, 132]
    assert hardware_of("NVIDIA A100-SXM4-40GB MIG 1g.5gb") is hardware_of("NVIDIA RTX A1000") is None


def test_sampled_counters_are_in_the_report():
    samples = [
        Sample("sm_active", 10**18, 10**18 + ns, gpu="gpu", value=value, unit="%") for ns, value in ((3, 10), (1, 90))
    ]
    report = analysed(lambda job: None, *samples)
    assert [(row.name, row.mean, row.max) for row in report.counters] == [("sm_active", 30, 90)]
    assert re.search(r"sm_active +30 % +90 %", str(report))


def test_markdown_is_short_and_keeps_names_inert():
    names = ["a|b", "`x` @everyone <img src=x>", "[link](http://x)", "line\nbreak"]

    def fault(job):
        for line, name in enumerate(names * 20):
            job.launch(line, 10 * MS, f"{name} sgemm {line}", operator=name)

    text = as_markdown(analysed(fault), 1000)
    outside_code = re.sub(r"(`+).*?\1", "", text)
    assert len(text.splitlines()) < 100
    assert not set("<>@[]`") & set(outside_code)
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines() if line.startswith("|")} == {5, 6, 7}


def test_the_markdown_option():
    text = cli("report", DECODE, "--markdown").stdout
    assert "\n\nFix first: The GPU finishes kernels faster" in text
    assert "### Findings\n\n- **The GPU finishes kernels faster" in text
    assert "choose one" in cli("report", DECODE, "--markdown", "--json").stderr


def test_a_gap_that_a_librarys_own_thread_ends_goes_to_the_line_of_the_thread_that_it_serves():
    job = Job()
    for _ in range(STEPS):
        job.run(10, 30 * MS)
        job.launch(11, MS, "upload", tid=99)
        job.launch(12, MS, "compute")
        job.synchronize(13)
    job.events = [replace(one, stack=(), site="") if one.tid == 99 else one for one in job.events]
    first = job.analysed().report().findings[0]
    assert (first.id, first.sites) == ("host_stalls", [site(10)])


def test_where_one_line_runs_a_library_the_librarys_line_follows_it():
    collate = Frame("/env/lib/python3.12/site-packages/transformers/collator.py", 153, "collate")
    job = Job()
    for _ in range(STEPS):
        job.run(10, 30 * MS, collate, Frame(f"{TORCH}/functional.py", 1, "stack"))
        job.launch(10, MS, "compute")
        job.synchronize(10)
    assert job.analysed().report().findings[0].sites == [site(10), f"{collate.file}:153"]


def test_work_that_waits_long_in_the_queue_is_shown_by_its_longest_wait():
    job = Job()
    for step in range(STEPS):
        job.launch(10, MS, "first")
        job.gpu_free += (200 if step == 20 else 2) * MS
        job.launch(11, MS, "second")
    (finding,) = job.analysed().report().findings
    assert (finding.id, finding.sites, finding.end_ns - finding.start_ns) == ("queued_work", [site(11)], 200 * MS)
    assert finding.evidence.endswith("The longest such gap is 200 ms.")
