"""A CUDA program's view of the stand-in driver."""

import ctypes
import os

# From cupti_activity.h.
HTOD, DTOH, DTOD = 1, 2, 8
PAGEABLE, PINNED, DEVICE = 1, 2, 3
PER_THREAD_BUFFERS = 9


class Cuda:
    def __init__(self, path="libcuda.so.1"):
        self._driver = ctypes.CDLL(str(path))
        self._driver.standin_end_capture.restype = self._driver.standin_instantiate.restype = ctypes.c_void_p
        assert self._driver.cuInit(0) == 0

    def launch(self, name="work", count=1, ns=1000, stream=7):
        """Launches through the runtime, after a getter. A negative duration leaves the kernel untimed."""
        name = name.encode() if isinstance(name, str) else name
        self._driver.standin_launch(name, count, ctypes.c_int64(int(ns)), stream)

    def launch_slowly(self, seconds, ns):
        """The call takes so long before it submits its kernel."""
        self._driver.standin_launch_slowly(round(seconds * 1e6), ctypes.c_int64(round(ns)))

    def launch_graph(self, name, nodes, ns=100):
        self._driver.standin_launch_graph(name.encode(), nodes, ctypes.c_int64(ns))

    def capture(self, work):
        """Returns a graph of what the function launches."""
        self._driver.standin_begin_capture()
        work()
        return ctypes.c_void_p(self._driver.standin_end_capture())

    def instantiate(self, graph):
        return ctypes.c_void_p(self._driver.standin_instantiate(graph))

    def replay(self, executable):
        self._driver.standin_replay(executable)

    def update(self, executable, graph):
        self._driver.standin_update(executable, graph)

    def destroy_graph(self, graph):
        self._driver.standin_destroy_graph(graph)

    def copy(self, direction, src, dst, size):
        self._driver.standin_copy(direction, src, dst, ctypes.c_uint64(size))

    def copy_peer(self, src, dst, size):
        self._driver.standin_copy_peer(src, dst, ctypes.c_uint64(size))

    def set(self, value, size):
        self._driver.standin_set(value, ctypes.c_uint64(size))

    def synchronize(self):
        self._driver.standin_synchronize()

    def call(self, name, result=0):
        """Makes any call, by CUPTI's name for it."""
        from standin.build import DOMAINS, call_ids

        domain = "runtime" if name in call_ids("runtime") else "driver"
        self._driver.standin_call(DOMAINS[domain], call_ids(domain)[name], result)

    def call_newer_than_cupti(self):
        from standin.build import DOMAINS

        self._driver.standin_call(DOMAINS["driver"], 1_000_000, 0)

    def allocate(self, address, size, pool=0):
        self._driver.standin_memory(True, *map(ctypes.c_uint64, (address, size, pool)))

    def malloc(self, address, size):
        """Allocates inside a call of the runtime."""
        self._driver.standin_malloc(ctypes.c_uint64(address), ctypes.c_uint64(size))

    def free(self, address, size, pool=0):
        self._driver.standin_memory(False, *map(ctypes.c_uint64, (address, size, pool)))

    def create_pool(self, address):
        self._driver.standin_create_pool(ctypes.c_uint64(address))

    def cycle_resources(self):
        self._driver.standin_cycle_resources()

    def create_context(self):
        self._driver.standin_create_context()

    def overhead(self):
        self._driver.standin_overhead()

    def unified(self, counter_kind, value, flags=0):
        self._driver.standin_unified(counter_kind, ctypes.c_uint64(value), flags)

    def unknown_record(self):
        self._driver.standin_unknown_record()

    def set_next_correlation_id(self, id):
        self._driver.standin_set_next_correlation_id(ctypes.c_uint32(id))

    def drop(self, count):
        """Makes CUPTI report that it dropped records."""
        self._driver.standin_drop(ctypes.c_size_t(count))


class Cupti:
    """What a test can learn from the stand-in CUPTI, and another profiler that uses it."""

    def __init__(self, path=None):
        self._library = ctypes.CDLL(path or os.environ["STREAMPROF_CUPTI"])

    @property
    def finalized(self):
        """How many times."""
        return self._library.standin_finalized()

    @property
    def races(self):
        """How often a thread did what harms the real one, such as launching while it was being finalized."""
        return self._library.standin_races()

    @property
    def forced_flushes(self):
        return self._library.standin_forced_flushes()

    @property
    def buffers_requested(self):
        return self._library.standin_buffers_requested()

    @property
    def shares_one_buffer(self):
        return not self._library.standin_attribute(PER_THREAD_BUFFERS)

    def straggle(self):
        """Leaves a record in a new buffer, after tracing has ended."""
        self._library.standin_straggle()

    def flush(self):
        """Hands the collector all finished work now."""
        self._library.cuptiActivityFlushAll(0)

    def take_records(self):
        """Registers another tool's buffers, without subscribing."""
        self._library.standin_take_records()

    def finalize(self):
        self._library.standin_finalize()

    def start_rival(self):
        """Starts tracing as torch.profiler does. False if CUPTI refused."""
        return self._library.standin_start_rival() == 0

    def stop_rival(self, *, let_go=True):
        """Returns how many kernels it saw. torch.profiler lets go of CUPTI only under TEARDOWN_CUPTI=1."""
        return self._library.standin_stop_rival(let_go)
