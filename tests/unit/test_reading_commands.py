"""report, top, tail and diff."""

import fcntl
import json
import os
import signal
import subprocess
from pathlib import Path

import anyio
import pytest
from rich.cells import cell_len
from support import DECODE, FRAME_LOOP, STREAMPROF, cli, command, report_on, shared, until, write_recording

import streamprof
from streamprof import Kernel, Range
from streamprof.analysis.steps.text import budget_lines
from streamprof.net.stream import service


async def test_report_as_json():
    assert json.loads(cli("report", FRAME_LOOP, "--json").stdout) == json.loads(
        json.dumps((await report_on(FRAME_LOOP)).to_dict())
    )


@pytest.mark.parametrize("width", [60, 80, 160])
def test_tables_fit_the_terminal_and_names_can_be_told_apart(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    lines = cli("report", shared("traces/nccl_rank0.json.gz"), "--top", 60).stdout.splitlines()
    assert max(map(cell_len, lines)) <= width
    first = next(number for number, line in enumerate(lines) if line.startswith("Steady kernels"))
    assert len({line[: lines[first].index("Share")] for line in lines[first + 1 : first + 61]}) == 60


async def test_in_a_pipe_each_sentence_is_one_whole_line(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    report, lines = await report_on(DECODE), cli("report", DECODE).stdout.splitlines()
    assert max(map(len, report.verdict)) > 80
    assert lines[: len(report.verdict)] == report.verdict
    assert {f"  {line}" for line in list(budget_lines(report.steps))[1:]} <= set(lines)


@pytest.mark.parametrize("arguments", [["report"], ["top"], ["tail"], ["report", "--json"]])
def test_awkward_names_stay_text(arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    done = cli(*arguments, shared("inputs/awkward_names.json"))
    assert "[bold red]tag[/]" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()


def test_top_shows_each_window():
    heads = [line for line in cli("top", FRAME_LOOP).stdout.splitlines() if "events," in line]
    assert 4 <= len(heads) <= 7


def test_tail_filters_and_ends_quietly_with_its_reader():
    lines = cli("tail", FRAME_LOOP, "--kind", "kernel", "--min-duration", "1ms").stdout.splitlines()
    assert lines
    assert all(event["end_ns"] - event["start_ns"] >= 1e6 and event["grid"] for event in map(json.loads, lines))
    done = subprocess.run(["sh", "-c", '"$@" | head -1', "sh", *STREAMPROF, "tail", DECODE], capture_output=True)
    assert (len(done.stdout.splitlines()), done.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tail", FRAME_LOOP, "--kind", "kernal"], "the kinds are"),
        (["tail", FRAME_LOOP, "--from", "5"], "needs a number and a unit"),
        (["diff", FRAME_LOOP, FRAME_LOOP, "--fail-above", "0.05"], "needs a percentage"),
        (["report", "missing.json"], "No such file"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    done = cli(*arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, message in line) == (1, "", True)


@pytest.mark.parametrize(
    ("redirection", "reason"), [(">/dev/full", "No space left on device"), (">&-", "it is closed")]
)
@pytest.mark.parametrize(
    "arguments",
    [
        ["report", FRAME_LOOP],
        ["report", "--json", FRAME_LOOP],
        ["tail", FRAME_LOOP],
        ["top", FRAME_LOOP],
        ["diff", FRAME_LOOP, FRAME_LOOP],
        ["doctor"],
        ["--version"],
        ["--help"],
    ],
    ids=lambda arguments: " ".join(word for word in arguments if word != FRAME_LOOP),
)
def test_an_output_that_cannot_be_written_is_one_line(no_driver, arguments, redirection, reason):
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *STREAMPROF, *arguments], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (1, f"streamprof: cannot write to standard output: {reason}\n")


def test_commands_that_print_nothing_need_no_output(tmp_path):
    for arguments in (["export", FRAME_LOOP, "-o", tmp_path / "a.arrows"], ["run", "--no-serve", "true"]):
        assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *STREAMPROF, *arguments]).returncode == 0


def test_diff(tmp_path):
    def run(name, repeats, **durations):
        events = [Kernel(kernel, 1, 1 + ns) for kernel, ns in durations.items()] + [Range("step", 1, 5000)]
        return write_recording(tmp_path / f"{name}.arrows", events * repeats)

    before = run("before", 10, big=1000, tiny=1, gone=5)
    after = run("after", 10, big=1040, tiny=2, new=5)
    changes = json.loads(cli("diff", before, after, "--json").stdout)
    assert [(row["name"], row["added_ns"]) for row in changes["kernels"]] == [
        ("big", 400),
        ("gone", -50),
        ("new", 50),
        ("tiny", 10),
    ]
    assert cli("diff", before, after, "--fail-above", "5%").returncode == 0
    failed = cli("diff", before, after, "--fail-above", "3%")
    assert (failed.returncode, "+4.0%" in failed.stdout, "kernel big" in failed.stderr) == (3, True, True)
    assert cli("diff", before, run("longer", 30, big=1000, tiny=1, gone=5), "--fail-above", "1%").returncode == 0
    assert cli("diff", before, run("replaced", 10, other=2000), "--fail-above", "5%").returncode == 3
    assert "no kernels" in cli("diff", before, run("empty", 1), "--fail-above", "5%").stderr


@pytest.mark.parametrize(
    "arguments", [["tail", DECODE], ["top", FRAME_LOOP, "--interval", "0.01"]], ids=["tail", "top"]
)
async def test_ctrl_c_ends_a_command_that_waits_for_a_full_pipe(arguments):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with open(reader), open(writer, "w") as output:
        async with command(*arguments, stdout=output) as process:
            # Its first argument is the descriptor.
            await until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().split()[1:2] == ["0x1"])
            process.send_signal(signal.SIGINT)
            assert (await process.wait(), await process.stderr.read()) == (-signal.SIGINT, b"")


@pytest.mark.parametrize("name", ["report", "diff"])
async def test_ctrl_c_gives_no_figures_for_part_of_a_servers_file(monkeypatch, name):
    reached, send = anyio.Event(), service.send

    async def withhold_events(connection, message, *, text):
        if text:
            return await send(connection, message, text=text)
        await (await connection.ping())
        reached.set()
        return await connection.wait_closed()

    monkeypatch.setattr(service, "send", withhold_events)
    async with streamprof.open(FRAME_LOOP) as profiler:
        sources = [await profiler.serve(), *([FRAME_LOOP] if name == "diff" else [])]
        async with command(name, *sources) as process:
            await reached.wait()
            process.send_signal(signal.SIGINT)
            assert (await process.wait(), await process.stdout.read()) == (-signal.SIGINT, b"")
