"""A program's view of the stand-in NCCL. Use it in a process of its own, since NVTX chooses its tool only once.

cuda = Cuda()
world = Nccl().init(rank=0, size=2)
world.all_reduce(1024, ns=5e6)
"""

import ctypes
from contextlib import contextmanager
from functools import partialmethod


class Nccl:
    def __init__(self):
        self.library = ctypes.CDLL("libstandin_nccl.so")
        self.library.standin_nccl_init.restype = self.library.standin_nccl_split.restype = ctypes.c_void_p

    def init(self, rank, size, id=0xABC, *, device=0, blocking=True):
        return Comm(self.library, self.library.standin_nccl_init(ctypes.c_uint64(id), rank, size, device, blocking))

    @contextmanager
    def group(self, *, simulate=False):
        self.library.standin_nccl_group_start()
        yield
        self.library.standin_nccl_group_end(simulate)


class Comm:
    """Sizes are as NCCL takes them: for an all-gather, that of one rank's part. A kernel takes `ns`."""

    def __init__(self, library, pointer):
        self._library, self._pointer = library, ctypes.c_void_p(pointer)

    def split(self, rank, size, id, *, blocking=True):
        pointer = self._library.standin_nccl_split(self._pointer, ctypes.c_uint64(id), rank, size, blocking)
        return Comm(self._library, pointer)

    def destroy(self):
        self._library.standin_nccl_destroy(self._pointer)

    def _call(self, function, peer_entry, size, peer=0, *, ns=1000, kernels=1):
        self._library.standin_nccl_call(
            function, self._pointer, ctypes.c_size_t(size), peer_entry, peer, ctypes.c_int64(int(ns)), kernels
        )

    all_reduce = partialmethod(_call, b"ncclAllReduce", None)
    all_gather = partialmethod(_call, b"ncclAllGather", None)
    reduce_scatter = partialmethod(_call, b"ncclReduceScatter", None)
    all_to_all = partialmethod(_call, b"ncclAlltoAll", None)
    broadcast = partialmethod(_call, b"ncclBroadcast", b"Root")
    reduce = partialmethod(_call, b"ncclReduce", b"Root")
    gather = partialmethod(_call, b"ncclGather", b"Root")
    scatter = partialmethod(_call, b"ncclScatter", b"Root")
    send = partialmethod(_call, b"ncclSend", b"Peer rank")
    recv = partialmethod(_call, b"ncclRecv", b"Peer rank")
