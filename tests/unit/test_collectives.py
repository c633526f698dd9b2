"""Collectives are matched across ranks, and the rank that the others wait for is named."""

import random

import numpy as np
import pytest
from made_up_traces import complete, launch, write_trace
from msgspec.structs import replace
from simulated_ranks import EPOCH, MB, MS, SECOND, US, Ranks, analysed, batches, pid_of, process, sample
from support import cli, read_all, report_on, shared, write_recording

import streamprof
from streamprof import Collective, Kernel, Pause, Process
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.collectives import analysis, intake, lines, members
from streamprof.analysis.collectives.libraries import is_communication, operation_of
from streamprof.analysis.collectives.steps import step_edges
from streamprof.analysis.collectives.summaries import MAX_CALLS, MAX_OPERATIONS, RankSummaries

SLEEP = "/job/train.py:16"


def finding(report, id="straggler"):
    found = [one for one in report.findings if one.id == id]
    assert len(found) <= 1
    return found[0] if found else None


def waiting(report):
    return {row.rank: row.waiting_ns for row in report.ranks if row.waiting_ns}


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)", "reduce_scatter"),
        ("ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)", "other"),
        ("rccl_main_kernel(ncclDevComm*)", "other"),
        ("void sglang::cross_device_reduce_2stage<__nv_bfloat16, 8>(int)", "all_reduce"),
        ("void deep_ep::intranode::notify_dispatch<8>(int const*)", "notify"),
        ("void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<c10::BFloat16, 16, 2>(int)", "all_reduce"),
        ("void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(int)", "all_reduce"),
        ("triton_poi_fused_add_all_reduce_0", None),
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", None),
        ("void at::native::reduce_kernel<512, 1>(int)", None),
    ],
)
def test_communication_is_known_by_name(name, operation):
    assert (operation_of(name) if is_communication(name) else None) == operation


async def test_other_libraries_count_as_communication():
    report = await report_on(shared("inputs/other_collectives.json"))
    assert [(one.comm_ns, one.compute_ns, one.overlap_ns) for one in report.devices] == [(500_000, 500_000, 0)]
    assert [row.count for row in report.collectives] == [1] * 5


@pytest.mark.parametrize("path", ["recordings/ddp.arrows", "inputs/merged_ranks.json", "inputs/merged_ranks_apart"])
async def test_kernels_alone_name_the_late_rank(path):
    assert (await report_on(shared(path))).findings[0].title == "Rank 1 holds the others up"


async def test_in_the_real_job_the_sleep_is_at_stake_and_is_not_offered_for_overlap():
    report = await report_on(shared("recordings/ddp.arrows"))
    assert finding(report).at_stake_ns == pytest.approx(30 * 50 * MS, rel=0.05)
    assert finding(report, "communication_not_overlapped") is None
    assert "rank 1 on vm" in cli("report", shared("recordings/ddp.arrows")).stdout


@pytest.mark.parametrize("described", [True, False])
@pytest.mark.parametrize("options", [{}, {"gpu": "shared"}, {"clocks": {1: 3600 * SECOND, 2: -230 * MS}}], ids=str)
def test_waiting_is_exact_and_the_line_is_named(described, options):
    job = Ranks(4, described=described, **options).train(40, late=[2])
    report = analysed(job.events)
    assert waiting(report) == +job.waiting
    (row,) = report.collectives
    assert (row.count, row.matched, row.transfer_ns, row.waiting_ns) == (160, 160, 160 * 5 * MS, 3 * 40 * 50 * MS)
    found = finding(report)
    assert (found.title, found.sites, found.at_stake_ns) == ("Rank 2 holds the others up", [SLEEP], 37 * 50 * MS)
    assert found.evidence == (
        "Ranks 0, 1 and 3 wait 1.85 s for rank 2. Rank 2 is late for 37 of 37 collectives after start-up, "
        "by 50.0 ms on average. "
        "Compared with the others, it spends 1.85 s more at train.py:16, sleeping."
    )
    assert finding(report, "communication_not_overlapped") is None


@pytest.mark.parametrize(("name", "factor"), [("all_reduce", 1.5), ("all_gather", 0.75), ("broadcast", 1)])
def test_bandwidth_leaves_waiting_out(name, factor):
    job = Ranks(4)
    job.sleep(SECOND, [3])
    job.collective(10 * MS, name=name, bytes=100 * MB)
    (row,) = analysed(job.events).collectives
    assert (row.bytes, row.algorithm_bytes_per_second, row.bus_bytes_per_second) == (100 * MB, 1e10, factor * 1e10)


def test_one_finding_about_overlap_stands_for_all_ranks_and_counts_only_transfer():
    report = analysed(Ranks(8).train(40, late=[7], transfer=40 * MS).events)
    found = finding(report, "communication_not_overlapped")
    assert (found.at_stake_ns, "each of ranks 0 to 7" in found.evidence) == (37 * 40 * MS, True)


def test_waiting_and_transfer_beside_compute_cost_nothing():
    job = Ranks(2).train(40, late=[1], transfer=40 * MS)
    beside = [replace(one, name="gemm", stream=9) for one in job.events if one.name.startswith("nccl")]
    report = analysed(job.events + beside)
    assert (finding(report), finding(report, "communication_not_overlapped")) == (None, None)
    assert waiting(report) == {0: 40 * 50 * MS}


@pytest.mark.parametrize("late", [[], [1]])
def test_start_up_blames_nobody(late):
    job = Ranks(2)
    for name in ("all_gather", "broadcast", "broadcast", "all_reduce"):
        job.sleep(10 * SECOND, [0], "/job/load.py:1")
        job.collective(MS, name=name, bytes=8)
    found = finding(analysed(job.train(40, late).events))
    assert (found and (found.title, found.sites)) == (("Rank 1 holds the others up", [SLEEP]) if late else None)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (5, 100)])
def test_a_rank_that_is_late_once_is_named(before, after):
    found = finding(analysed(Ranks(2).train(before).train(1, [1], 4 * SECOND).train(after).events))
    assert (found.title, found.at_stake_ns, found.sites) == ("Rank 1 holds the others up", 4 * SECOND, [SLEEP])


def test_ranks_that_are_late_together_share_a_finding_and_its_time_counts_once():
    found = finding(analysed(Ranks(16).train(40, late=range(4, 8)).events))
    assert (found.title, found.at_stake_ns) == ("Ranks 4 to 7 hold the others up", 37 * 50 * MS)


def test_ranks_that_take_turns_to_be_late_are_not_blamed():
    job = Ranks(4)
    for step in range(80):
        job.train(1, late=[step % 4])
    assert finding(analysed(job.events)) is None


def test_a_rank_that_only_passes_a_delay_on_is_not_blamed():
    job = Ranks(8)
    for _ in range(40):
        job.compute(20 * MS)
        job.compute(30 * MS, [5], "/job/extra.py:7")
        for group in (range(4), range(4, 8)):
            job.collective(MS, group, communicator=f"tensor {group[0]}")
        for first in range(4):
            job.collective(MS, [first, first + 4], communicator=f"data {first}")
    report = analysed(job.events)
    found = finding(report)
    assert (found.title, found.sites) == ("Rank 5 holds the others up", ["/job/extra.py:7"])
    assert found.at_stake_ns == pytest.approx(40 * 30 * MS, rel=0.06)
    assert (waiting(report), len(report.collectives)) == (+job.waiting, 6)


def test_time_that_was_not_traced_does_not_hide_a_straggler():
    job = Ranks(2).train(20, late=[1])
    job.events += [Pause("paused", job.now[0], job.now[0] + 100 * SECOND, pid_of(rank)) for rank in range(2)]
    job.now = [now + 100 * SECOND for now in job.now]
    for events in ([job.train(20, late=[1]).events], summarised(job)):
        assert finding(analysed(*events)).sites == [SLEEP]


def test_an_idle_thread_of_the_late_rank_is_not_blamed():
    job = Ranks(2).train(40, late=[1])
    monitor = sample(1, EPOCH, job.now[1], "/job/monitor.py:3", "wait", tid=5)
    assert finding(analysed([*job.events, monitor])).sites == [SLEEP]


def test_processes_without_a_launchers_rank_take_their_communicators():
    events = [replace(one, rank=-1) if isinstance(one, Process) else one for one in Ranks(2).train(40, [1]).events]
    assert finding(analysed(events)).title == "Rank 1 holds the others up"


def transfers(rank, size, start, end, **peers):
    own = {"pid": pid_of(rank), "communicator": "world", "rank": rank, "size": size, "bytes": MB, "sequence": 0}
    return [Collective(name, EPOCH + start, EPOCH + end, peer=peer, **own) for name in peers for peer in peers[name]]


def test_a_receive_waits_for_its_send():
    events = [*transfers(0, 3, 9 * MS, 10 * MS, send=[1]), *transfers(1, 3, 0, 10 * MS, recv=[0])]
    unrelated = [replace(one, bytes=8) for one in transfers(2, 3, 0, 50 * MS, recv=[1])]
    assert waiting(analysed(events + unrelated)) == {1: 9 * MS}


def test_a_group_of_sends_and_receives_with_every_rank_is_one_all_to_all():
    everyone = {"send": range(4), "recv": range(4)}
    events = [one for rank in range(4) for one in transfers(rank, 4, 6 * MS * (rank == 3), 10 * MS, **everyone)]
    (row,) = analysed(events).collectives
    assert (row.name, row.bytes, row.count, row.transfer_ns, row.waiting_ns) == (
        "all_to_all",
        4 * MB,
        4,
        16 * MS,
        18 * MS,
    )


def test_the_calls_of_a_group_share_its_time():
    (row,) = analysed(transfers(1, 8, 0, 10 * MS, send=[0, 2])).collectives
    assert (row.count, row.total_ns) == (2, 10 * MS)


@pytest.mark.parametrize("seed", range(4))
def test_kernels_that_a_rank_lacks_never_pair_the_wrong_ones(seed):
    job, chance = Ranks(2, described=False), random.Random(seed)
    for _ in range(60):
        job.compute(chance.randrange(20, 90) * MS)
        job.collective(chance.randrange(1, 9) * MS)
    first = [one for one in job.events if one.name.startswith("nccl")][:4]
    kept = [one for one in job.events if not (one.name.startswith("nccl") and chance.random() < 0.1)]
    (row,) = analysed([one for one in kept if one not in first or one.pid == pid_of(0)]).collectives
    assert (row.waiting_ns, row.matched > 80) == (0, True)


def test_numbers_that_count_from_different_starts_are_not_trusted():
    job = Ranks(2)
    for step in range(40):
        job.compute(10 * MS)
        job.collective((1 + step % 3) * MS, bytes=(1 + step % 3) * MB)
    events = [replace(e, sequence=e.sequence + 1) if e.kind == "collective" and e.rank else e for e in job.events]
    assert {(row.matched == row.count, row.waiting_ns) for row in analysed(events).collectives} == {(True, 0)}


@pytest.mark.parametrize("described", [True, False])
def test_a_long_run_is_exact_in_bounded_memory(monkeypatch, described):
    monkeypatch.setattr(analysis, "MIN_HELD_CALLS", 200)
    monkeypatch.setattr(analysis, "_HELD_CALLS_PER_MEMBER", 1)
    monkeypatch.setattr(lines, "_MAX_ROWS", 400)
    job, whole = Ranks(3, described=described), Analysis()
    for _ in range(40):
        for batch in batches(job.train(10, late=[1]).take()):
            whole.add(batch)
        assert whole.collectives._intake.rows <= 200
    report = whole.report()
    assert (waiting(report), report.collectives[0].matched) == (+job.waiting, 1200)
    assert (finding(report).at_stake_ns, finding(report).sites) == (397 * 50 * MS, [SLEEP])


def test_waiting_is_still_exact_after_the_kernels_around_it_are_forgotten(monkeypatch):
    monkeypatch.setattr(members, "MAX_COMPUTE_INTERVALS", 40_000)
    monkeypatch.setattr(intake, "_STORE_OVERLAPS_EVERY", 10_000)
    job, whole = Ranks(2), Analysis()
    for _ in range(100):
        for batch in batches(job.train(2, late=[1]).take()):
            if batch.type is Kernel:
                gemms = batch.where(batch.texts("name").equals("gemm"))
                whole.collectives.add(batch.where(batch.duration_ns != 100 * MS))
                batch = gemms.select(np.repeat(np.arange(4), 500))
                starts = batch["start_ns"] + np.tile(np.arange(500), 4) * 200 * US
                batch = batch.replace(start_ns=starts, end_ns=starts + 190 * US)
            whole.collectives.add(batch)
    assert whole.collectives.members.all[0].compute.merged().horizon
    assert whole.collectives.results().stragglers.at_stake_ns == 197 * 50 * MS


def test_sizes_that_keep_changing_make_few_rows():
    job = Ranks(2)
    for step in range(1000):
        job.collective(MS, bytes=MB + 1000 * step)
    rows = analysed(job.events).collectives
    assert (len(rows) < 80, sum(row.matched for row in rows)) == (True, 2000)


async def test_windows_add_up_to_the_report(tmp_path):
    job = Ranks(2).train(40, late=[1])
    async with streamprof.open(write_recording(tmp_path / "a.arrows", job.events)) as profiler:
        windows = [window async for window in profiler.windows(1)]
    assert sum(row.waiting_ns for window in windows for row in window.collectives) == job.waiting[0]


def summarised(job):
    """What a node would send, with the processes."""
    summaries = RankSummaries()
    for batch in batches(job.events):
        summaries.add(batch)
    sent = [one for until in range(EPOCH, max(job.now) + 2 * SECOND, SECOND) for one in summaries.take(until)]
    return [one for one in job.events if isinstance(one, Process)], sent


@pytest.mark.parametrize("described", [True, False])
def test_summaries_alone_give_the_same_report(described):
    job = Ranks(4, described=described).train(40, late=[2])
    whole, (processes, sent) = analysed(job.events), summarised(job)
    rank_0 = [one for one in job.events if one.pid == pid_of(0)]
    for report in (analysed(processes, sent), analysed(processes, rank_0, sent), analysed(processes, sent, rank_0)):
        assert (report.ranks, report.collectives) == (whole.ranks, whole.collectives)
        assert (finding(report).at_stake_ns, finding(report).sites) == (37 * 50 * MS, [SLEEP])


@pytest.mark.parametrize("described", [True, False])
@pytest.mark.parametrize("once", [True, False])
def test_summaries_of_thousands_of_collectives_stay_small_and_name_the_rank(described, once):
    job = Ranks(2, described=described, clocks={1: 370 * MS})
    job.sleep(SECOND, [0], "/job/load.py:1")
    for step in range(3000):
        late = [1] if step == 2001 or not once else []
        job.train(1, late, SECOND if once else 400 * US, compute=500 * US, transfer=100 * US)
    processes, sent = summarised(job)
    assert max(len(one.calls) for one in sent) <= 2 * MAX_CALLS + MAX_OPERATIONS
    report = analysed(processes, sent)
    assert report.collectives[0].count == 6000
    assert waiting(report)[0] == pytest.approx(job.waiting[0], rel=0.02)
    assert (finding(report).title, finding(report).sites) == ("Rank 1 holds the others up", [SLEEP])


def test_damaged_rows_of_a_summary_are_left_out():
    processes, (first, *rest) = summarised(Ranks(2).train(40, late=[1]))
    damaged = [
        (9, 0, 0, 0, 1, 1, 0, 1),
        (0, 0, 2**63, 0, 1, 1, 0, 1),
        (0, 0, -2, 0, 1, 1, 0, 0),
        (0, 0, 0, 0, -1, 1, 0, 1),
    ]
    report = analysed(processes, [replace(first, calls=(*first.calls, *damaged)), *rest])
    assert [row.count for row in report.collectives] == [80]


async def test_a_real_trace_gives_collectives_from_its_arguments():
    path = shared("traces/a100_ddp_nccl_meta.json.gz")
    events = sorted(await read_all(path, Collective, Kernel), key=lambda one: one.start_ns)
    collectives = [one for one in events if isinstance(one, Collective)]
    assert [(one.sequence, one.rank, one.size, one.communicator) for one in collectives] == [
        (number, 0, 2, "0") for number in range(21)
    ]
    assert [(one.name, one.bytes) for one in collectives[:3]] == [
        ("broadcast", 212_480),
        ("broadcast", 424),
        ("all_reduce", 2_049_000 * 4),
    ]
    shared_fields = ("start_ns", "end_ns", "pid", "gpu", "tid", "launch_ns", "operator")
    kernels = [one for one in events if one.name.startswith("nccl")]
    for name in shared_fields:
        assert [getattr(one, name) for one in collectives] == [getattr(one, name) for one in kernels]
    assert sum(row.count for row in (await report_on(path)).collectives) == 21


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("_allgather_base", {"In msg nelems": 5, "Out msg nelems": 10, "Seq": 8}, ("all_gather", 20, 7, -1)),
        ("all_gather", {"In msg nelems": 5, "Out msg nelems": 5}, ("all_gather", 20, 0, -1)),
        ("_reduce_scatter_base", {"In msg nelems": 10, "Out msg nelems": 5}, ("reduce_scatter", 20, 0, -1)),
        ("send", {"In msg nelems": 5, "Dst Rank": 0, "Seq": 8}, ("send", 10, 0, 0)),
        ("allreduce", {"In msg nelems": [1e99], "dtype": {}, "Seq": -5}, ("all_reduce", 0, 0, -1)),
    ],
)
async def test_the_arguments_of_each_operation(tmp_path, name, arguments, expected):
    group = {"Process Group Name": "4", "Process Group Ranks": "[2, 6]", "Group size": 2, "dtype": "BFloat16"}
    kernel = complete("kernel", "ncclDevKernel", 100, 5, 0, 7, **{"Collective name": name} | group | arguments)
    (event,) = await read_all(write_trace(tmp_path / "a.json", [*launch(1, 50, 5), kernel], rank=6), Collective)
    assert (event.name, event.bytes, event.sequence, event.peer) == expected
    assert (event.communicator, event.rank, event.size) == ("4@2", 1, 2)


def test_steps_are_the_same_stretches_of_time_on_every_rank():
    starts = EPOCH + 60 * MS * np.arange(10)
    late = starts[2:] + 50 * MS + SECOND
    steps = {1: (starts, starts + 60 * MS), 2: (late, late + 10 * MS)}
    spans = {1: (starts[0], starts[-1] + 60 * MS), 2: (late[0], late[-1] + 10 * MS)}
    edges = step_edges(steps, spans, {1: 0, 2: SECOND})
    assert edges[1].tolist() == (edges[2] - SECOND).tolist() == [*starts[2:], starts[-1] + 60 * MS]


def test_a_job_without_ranks_or_communication_keeps_nothing():
    whole = Analysis()
    for batch in batches([replace(process(0, 1), rank=-1), Kernel("gemm", EPOCH, EPOCH + 1, pid_of(0))]):
        whole.add(batch)
    assert (whole.collectives.members.all, whole.report().ranks) == ([], [])


def test_a_late_ranks_own_idle_time_is_not_a_second_finding_where_its_launches_were_not_seen():
    assert [one.id for one in analysed(Ranks(4).train(30, late=[2]).events).findings] == ["straggler"]
