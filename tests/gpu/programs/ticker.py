"""Launches empty kernels through the driver alone, so that a program starts at once and has no CUPTI of its own."""

import ctypes
import time

PTX = b""".version 7.0
.target sm_75
.address_size 64
.visible .entry tick() { ret; }
.visible .entry node() { ret; }
"""
_GLOBAL_CAPTURE, _THREAD_LOCAL_CAPTURE = range(2)


def check(result):
    assert result == 0, f"CUDA error {result}"


def made(function, *arguments):
    """The handle that a call gives through its first argument."""
    check(function(ctypes.byref(handle := ctypes.c_void_p()), *arguments))
    return handle


class Ticker:
    def __init__(self):
        self._driver = driver = ctypes.CDLL("libcuda.so.1")
        check(driver.cuInit(0))
        self._context = made(driver.cuDevicePrimaryCtxRetain, 0)
        check(driver.cuCtxSetCurrent(self._context))
        module = made(driver.cuModuleLoadData, PTX)
        self._tick, self._node = (made(driver.cuModuleGetFunction, module, name) for name in (b"tick", b"node"))

    def tick(self, count, *, keep_gil=False):
        """From any thread, on a stream of its own. It returns once they have run."""
        driver = ctypes.PyDLL("libcuda.so.1") if keep_gil else self._driver
        check(driver.cuCtxSetCurrent(self._context))
        stream = made(driver.cuStreamCreate, 1)
        for _ in range(count):
            check(driver.cuLaunchKernel(self._tick, 1, 1, 1, 1, 1, 1, 0, stream, None, None))
        check(driver.cuStreamSynchronize(stream))
        check(driver.cuStreamDestroy_v2(stream))

    def graph(self, nodes, *, fragile=False):
        """Returns a function that replays a graph of so many kernels.

        A fragile capture is slow, and is spoilt if any thread waits for the GPU meanwhile.
        """
        graph, stream = self._captured(nodes, fragile)
        executable = made(self._driver.cuGraphInstantiateWithFlags, graph, ctypes.c_ulonglong(0))
        return lambda: check(self._driver.cuGraphLaunch(executable, stream))

    def rebuild(self, nodes, times):
        """Instantiates a graph and destroys the result, again and again."""
        driver, (graph, stream) = self._driver, self._captured(nodes, fragile=False)
        for _ in range(times):
            check(driver.cuGraphExecDestroy(made(driver.cuGraphInstantiateWithFlags, graph, ctypes.c_ulonglong(0))))
        check(driver.cuGraphDestroy(graph))
        check(driver.cuStreamDestroy_v2(stream))

    def _captured(self, nodes, fragile):
        driver, graph = self._driver, ctypes.c_void_p()
        check(driver.cuCtxSetCurrent(self._context))
        stream = made(driver.cuStreamCreate, 1)
        check(driver.cuStreamBeginCapture_v2(stream, _GLOBAL_CAPTURE if fragile else _THREAD_LOCAL_CAPTURE))
        for _ in range(nodes):
            time.sleep(0.002 * fragile)
            check(driver.cuLaunchKernel(self._node, 1, 1, 1, 1, 1, 1, 0, stream, None, None))
        check(driver.cuStreamEndCapture(stream, ctypes.byref(graph)))
        return graph, stream
