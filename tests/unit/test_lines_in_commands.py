"""Sites, operators, stages and stacks in the commands and the exports."""

import json
from collections import Counter

import pytest
from layered_job import STEPS, layered_job, located, record
from msgspec import to_builtins
from perfetto_traces import slices_of
from simulated_job import FILE, site
from support import TRAIN, cli, exported, read_all, write_recording

from streamprof import Frame, HostSample, Kernel
from streamprof.formats import perfetto_details


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    worker = HostSample("load", 10**18, 10**18 + 5, 7, tid=9, worker=9, **located(Frame(FILE, 90, "load")))
    return record(tmp_path_factory.mktemp("job"), layered_job(), worker)


@pytest.mark.parametrize(
    ("by", "row"),
    [
        ("site", "job.py:70 in encode 0 ns 70.0 ms 70.0% 30"),
        ("operator", "MmBackward0 30.0% 30.0 ms 10"),
        ("stage", "backward 30.0% 30.0 ms 10"),
        ("kernel", "flash 20.0% 20.0 ms 10"),
    ],
)
def test_report_by_prints_one_table(recording, by, row):
    lines = [" ".join(line.split()) for line in cli("report", "--by", by, recording).stdout.splitlines() if line]
    assert any(line.startswith(row) for line in lines), lines
    assert sum("Count" in line for line in lines) == 1


def test_report_by_with_json_without_stacks_and_with_a_wrong_word(recording):
    assert cli("report", "--by", "site", "--json", recording).stdout == cli("report", "--json", recording).stdout
    assert cli("report", "--by", "site", TRAIN).stdout == "No GPU work here has a known site.\n"
    refused = cli("report", "--by", "colour", recording)
    assert (bool(refused.returncode), refused.stdout, "operator" in refused.stderr) == (True, "", True)


@pytest.mark.parametrize(
    ("option", "value", "names"),
    [
        ("--site", "job.py:70", {"void at::gemm<float>(int)": 2 * STEPS, "flash": STEPS}),
        ("--operator", "ATEN::linear", {"void at::gemm<float>(int)": 2 * STEPS}),
        ("--stage", "backward", {"gradient": STEPS}),
    ],
)
async def test_tail_and_export_filter(recording, tmp_path, option, value, names):
    printed = [json.loads(line) for line in cli("tail", option, value, recording).stdout.splitlines()]
    assert Counter(event["name"] for event in printed) == names
    assert printed[0]["stack"][0] == {"file": FILE, "line": 1, "function": "<module>"}
    cli("export", option, value, recording, "-o", tmp_path / "part.arrows")
    kept = await read_all(tmp_path / "part.arrows")
    assert [event["stack"] for event in printed] == [list(to_builtins(event.stack)) for event in kept]


def test_run_passes_the_interval_of_host_samples_on():
    refused = cli("run", "--no-serve", "--host-sample-interval", "5", "--", "true")
    assert (refused.returncode, "host_sample_interval must be from" in refused.stderr) == (1, True)


@pytest.mark.parametrize("limit", [100_000, 3])
async def test_perfetto_shows_origins_and_host_samples(recording, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(perfetto_details, "_MAX_INTERNED_STRINGS", limit)
    await exported(recording, tmp_path / "a.pftrace")
    slices = [(one.track, one.details) for one in slices_of(tmp_path / "a.pftrace")]
    backward = [(t["site"], t["operator"], t["stack"]) for _, t in slices if t.get("stage") == "backward"]
    assert backward == [(site(30), "MmBackward0", f"{FILE}:1 in <module>\n{FILE}:30 in main")] * STEPS
    assert {t["site"] for track, t in slices if track == "Thread 7 python" and t["reason"] == "sleep"} == {site(50)}
    assert [t["site"] for track, t in slices if track == "Worker 9 thread 9 python"] == [site(90)]


async def test_stacks_add_little_to_a_perfetto_trace(tmp_path):
    stack = located(*(Frame(f"/home/me/module_{n}.py", n, "forward") for n in range(40)))
    sizes = []
    for name, fields in {"without": {}, "with": stack}.items():
        kernels = [Kernel("k", 10**18 + n * 10, 10**18 + n * 10 + 5, 7, 0, 7, n, **fields) for n in range(2000)]
        await exported(write_recording(tmp_path / f"{name}.arrows", kernels), path := tmp_path / f"{name}.pftrace")
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.3 * sizes[0]
