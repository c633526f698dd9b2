"""Starts worker.py, plainly or under a tool. `--standin` on the command line chooses the stand-in for a GPU."""

import argparse
import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from standin.build import build, environment
from standin.cuda import Cuda
from support import ROOT

import streamprof

ON_STANDIN = "--standin" in sys.argv
NAMES = ("storm", "eager_llm", "resnet", "llm_graph", "queued", "tiny_graph", "train")

_WORKER = [
    sys.executable,
    str(Path(__file__).with_name("worker.py")),
    "standin_workloads" if ON_STANDIN else "workloads",
]

if ON_STANDIN:
    os.environ |= environment(folder := build("c++", ROOT / "build/standin"))
    Cuda(folder / "driver/libcuda.so.1")  # This process, too, must find a driver.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def parser_for(description, workloads=NAMES):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--standin", action="store_true", help="use the stand-in for a GPU")
    add_list(parser, "--workloads", NAMES, workloads)
    return parser


def add_list(parser, flag, choices, default):
    def chosen(text):
        if unknown := set(names := text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"there is no {unknown.pop()}. Choose from {','.join(choices)}")
        return names

    parser.add_argument(flag, type=chosen, default=list(default), help=f"some of {','.join(choices)}")


class CallFailed(Exception):
    """The call raised an exception in the job, which can still take others."""


class Job:
    profiler = None
    has_ended = None

    def __init__(self, listener, log):
        self.command = [*_WORKER, listener.getsockname()]
        self.stdio = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        self._listener, self._log = listener, Path(log.name)
        self._reader = self._writer = None

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    async def call(self, function, *arguments):
        while not self._writer:
            try:
                self._reader, self._writer = await asyncio.open_unix_connection(sock=self._listener.accept()[0])
            except BlockingIOError:
                if self.has_ended():
                    raise EOFError(f"the job ended as it started: {self.output[-500:]}") from None
                await asyncio.sleep(0.05)
        self._writer.write(f"{function}(*{arguments!r})\n".encode())
        if not (line := await self._reader.readline()):
            raise EOFError(f"the job ended: {self.output[-500:]}")
        if "error" in (answer := json.loads(line)):
            raise CallFailed(answer["error"])
        return answer["result"]

    def end(self):
        self._listener.close()
        if self._writer:
            self._writer.close()


@contextmanager
def _job():
    with (
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/output", "w") as log,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(f"{folder}/socket")
        listener.listen()
        listener.setblocking(False)
        yield Job(listener, log)


@asynccontextmanager
async def plain(*prefix, **variables):
    """A job that does not end soon after the block is killed, because some tracers take minutes to stop."""
    with _job() as job:
        command, env = [*prefix, *job.command], os.environ | variables
        with subprocess.Popen(command, env=env, start_new_session=True, **job.stdio) as process:
            job.has_ended = lambda: process.poll() is not None
            try:
                yield job
                job.end()
                with suppress(subprocess.TimeoutExpired):
                    await asyncio.to_thread(process.wait, 2.5)
            finally:
                job.end()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@asynccontextmanager
async def launched(**options):
    with _job() as job:
        async with streamprof.launch(job.command, **job.stdio, **options) as job.profiler:
            job.has_ended = lambda: job.profiler.returncode is not None
            try:
                yield job
            finally:
                job.end()
        if job.profiler.lost or job.profiler.notices:
            print(f"streamprof with {options} lost {job.profiler.lost} events.", *job.profiler.notices, flush=True)
