"""For torchrun: two NCCL ranks on one GPU. Each part runs on a communicator of its own, in a function of its name."""

import os
import time

RANK = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.distributed.device_mesh import DeviceMesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402


def train(model):
    for _ in range(3):
        model(torch.ones(8, 256, device="cuda")).sum().backward()


def ddp(group):
    train(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda(), process_group=group))


def fsdp(group):
    model = torch.nn.Sequential(torch.nn.Linear(256, 256)).cuda()
    train(fully_shard(model, mesh=DeviceMesh.from_group(group, "cuda")))


def pairs(group):
    sent, received = torch.ones(100 + RANK, device="cuda"), torch.ones(101 - RANK, device="cuda")
    for _ in range(3):
        both = [dist.P2POp(dist.isend, sent, 1 - RANK, group), dist.P2POp(dist.irecv, received, 1 - RANK, group)]
        for work in dist.batch_isend_irecv(both):
            work.wait()


def replays(group):
    small, large = torch.ones(10, device="cuda"), torch.ones(1000, device="cuda")
    dist.all_reduce(small, group=group)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(large.sin_(), group=group)
    for _ in range(3):
        graph.replay()
    dist.all_reduce(small, group=group)
    torch.cuda.synchronize()
    # A communicator cannot be destroyed while a graph refers to it.
    graph.reset()


def late(group):
    x = torch.ones(7, device="cuda")
    dist.all_reduce(x, group=group)
    torch.cuda.synchronize()
    time.sleep(2 * RANK)
    dist.all_reduce(x, group=group)


def non_blocking(group):
    for _ in range(3):
        dist.all_gather_into_tensor(torch.ones(10, device="cuda"), torch.ones(5, device="cuda"), group=group)


def make_non_blocking_group():
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = 0
    return dist.new_group(pg_options=options)


if __name__ == "__main__":
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    for part in (ddp, fsdp, pairs, replays, late, non_blocking):
        # With `device_id`, a new group is split from the first.
        part(None if part is ddp else make_non_blocking_group() if part is non_blocking else dist.new_group())
        torch.cuda.synchronize()
        print(f"rank {RANK} finished {part.__name__}", flush=True)
    dist.destroy_process_group()
