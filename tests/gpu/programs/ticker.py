"""Launches an empty kernel through the driver alone, so that a program starts at once."""

import ctypes

PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry tick() { ret; }\n"


def check(result):
    assert result == 0, f"CUDA error {result}"


class Ticker:
    def __init__(self):
        self._driver, self._context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        module, self._kernel = ctypes.c_void_p(), ctypes.c_void_p()
        check(self._driver.cuInit(0))
        check(self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), 0))
        check(self._driver.cuCtxSetCurrent(self._context))
        check(self._driver.cuModuleLoadData(ctypes.byref(module), PTX))
        check(self._driver.cuModuleGetFunction(ctypes.byref(self._kernel), module, b"tick"))

    def tick(self, count, *, keep_gil=False):
        """From any thread, on a stream of its own. It returns once they have run."""
        driver, stream = ctypes.PyDLL("libcuda.so.1") if keep_gil else self._driver, ctypes.c_void_p()
        check(driver.cuCtxSetCurrent(self._context))
        check(driver.cuStreamCreate(ctypes.byref(stream), 1))
        for _ in range(count):
            check(driver.cuLaunchKernel(self._kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None))
        check(driver.cuStreamSynchronize(stream))
