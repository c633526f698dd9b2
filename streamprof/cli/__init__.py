"""The `streamprof` command: one file for each subcommand."""

import gc
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from streamprof import LaunchError, StreamprofError
from streamprof.cli.allocator import keep_freed_memory
from streamprof.cli.control import control
from streamprof.cli.demo import demo
from streamprof.cli.diff import diff
from streamprof.cli.doctor import doctor
from streamprof.cli.export import export
from streamprof.cli.help import Command, Group
from streamprof.cli.messages import SayHandler, say
from streamprof.cli.metrics import metrics
from streamprof.cli.pause import pause, resume
from streamprof.cli.report import report
from streamprof.cli.run import run
from streamprof.cli.runs import runs
from streamprof.cli.signals import die_of
from streamprof.cli.stdout import ReaderGone, checked_stdout
from streamprof.cli.tail import tail
from streamprof.cli.top import top
from streamprof.cli.view import view

app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
# Every argument from the program's name on is passed to the program, with or without "--".
app.command(cls=Command, context_settings={"allow_interspersed_args": False})(run)
for command in (view, report, top, tail, export, diff, runs, control, pause, resume, metrics, demo, doctor):
    app.command(cls=Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamprof {version('streamprof')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """See what a CUDA program is doing while it runs.

    Start with `streamprof run -- python train.py`, and open the address that it prints. `streamprof COMMAND --help`
    describes each command.
    """


def main() -> None:
    keep_freed_memory()
    # Visiting what has been imported would be most of each full collection, which stops every thread.
    gc.freeze()
    logging.getLogger("streamprof").addHandler(SayHandler())
    try:
        with checked_stdout():
            app(prog_name="streamprof")
    except ReaderGone:
        sys.exit(1)
    except StreamprofError as error:
        say(str(error))
        sys.exit(error.exit_status if isinstance(error, LaunchError) else 1)
    except SystemExit as exit:
        # A shell stops a loop or a script only if its command dies of the signal, whereas Typer exits with 130.
        if _was_interrupted(exit):
            die_of(signal.SIGINT)
        raise


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))
