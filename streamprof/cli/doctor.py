"""`streamprof doctor`."""

import anyio
import typer

from streamprof.analysis.names import printable
from streamprof.cli.checks import examine


def doctor() -> None:
    """Check the driver, CUPTI and permissions with a real traced launch, and name the fix."""

    async def report() -> bool:
        passed = True
        async for check in examine():
            print(f"{'ok' if check.passed else 'FAILED':<7}{check.subject:<9}{printable(check.detail)}", flush=True)
            passed &= check.passed
        return passed

    raise typer.Exit(0 if anyio.run(report) else 1)
