"""`streamprof doctor` says what the CUPTI that it found can do, from the table that the collector goes by."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest
from support import STREAMPROF, cli

from streamprof.collector.library import describe_cupti

FAULTS, HELD_BACK, HOLDS_CALLS = "It has known faults", "Finished work waits", "Pausing and resuming hold up"
CLOCK, ATTACHED, NO_COUNTERS = "Setting the system's clock", "It cannot be detached", "It cannot sample"
NO_WHOLE_GRAPHS, GRAPHS_ONCE = "It cannot trace graphs whole", "A process can trace whole graphs only once"


@pytest.mark.parametrize(
    ("version", "limits"),
    [
        (22, [HOLDS_CALLS, CLOCK, ATTACHED, NO_COUNTERS, NO_WHOLE_GRAPHS, GRAPHS_ONCE]),
        (24, [HOLDS_CALLS, CLOCK, GRAPHS_ONCE]),
        (27, [HELD_BACK, HOLDS_CALLS, CLOCK, GRAPHS_ONCE]),
        (130000, [FAULTS, HELD_BACK, HOLDS_CALLS, CLOCK, GRAPHS_ONCE]),
        (130001, [FAULTS, CLOCK, GRAPHS_ONCE]),
        (130201, [FAULTS, HELD_BACK, CLOCK, ATTACHED, GRAPHS_ONCE]),
        (130499, [FAULTS, HELD_BACK, CLOCK, GRAPHS_ONCE]),
        (130501, []),
        (130600, [HELD_BACK]),
        (140000, ["It is not supported", HELD_BACK]),
    ],
)
def test_each_versions_limits_are_given_with_a_reason(version, limits):
    with_reasons = [sentence for sentence in describe_cupti(version) if ": " in sentence]
    assert [sentence[: len(limit)] for sentence, limit in zip(with_reasons, limits, strict=True)] == limits


@pytest.mark.parametrize(
    ("version", "sentence"),
    [
        (130501, "It can be detached, for --detach and --budget."),
        (130201, "It cannot be detached, for --detach or --budget: 13.2 crashes as it is detached."),
    ],
)
def test_doctor_describes_the_cupti_that_it_found(cuda, monkeypatch, version, sentence):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    done = cli("doctor")
    (line,) = [line for line in done.stdout.splitlines() if f"API version {version}" in line]
    assert done.returncode == 0
    assert sentence in line
    assert line.endswith("  ".join(describe_cupti(version)))


def test_on_a_terminal_each_capability_has_its_own_line(cuda):
    ours, theirs = pty.openpty()
    subprocess.run([*STREAMPROF, "doctor"], stdout=theirs, check=True)
    os.close(theirs)
    output = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while data := terminal.read(4096):
            output += data
    assert [line.strip() for line in output.decode().splitlines() if line.startswith(" ")] == describe_cupti(130501)


def test_doctor_gives_only_the_reason_when_cupti_cannot_be_used(cuda, monkeypatch):
    monkeypatch.setenv("STREAMPROF_CUPTI", "/no/such")
    assert cli("doctor").stdout.splitlines()[-1].startswith("FAILED CUPTI    STREAMPROF_CUPTI names no usable CUPTI")
