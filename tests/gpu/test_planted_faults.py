import sys

import pytest
from support import EXAMPLES, ROOT

import streamprof

STEPS = "import sys, workloads; step = workloads.WORKLOADS[sys.argv[1]](); [step() for _ in range(int(sys.argv[2]))]"


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ([EXAMPLES / "frame_loop.py", "--frames", "2000", "--fps", "inf"], {"sync_after_launch", "allocation_in_loop"}),
        (["-c", STEPS, "train", "40"], set()),
    ],
    ids=["frame loop", "healthy"],
)
async def test_findings(arguments, found):
    async with streamprof.launch([sys.executable, *arguments], cwd=ROOT / "tests/benchmarks") as profiler:
        analyzer = profiler.analyze()
    report = await analyzer.report()
    ids = {finding.id for finding in report.findings}
    assert report.counts["kernel"] >= 2000
    assert ids >= found if found else not ids, str(report)
