"""Two NCCL ranks on one GPU, each posing as a host of its own. Rank 1 is five seconds late for the 11th all-reduce."""

import os
import time

rank = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
values = torch.zeros(25_000_000 // 4, device="cuda")
for step in range(15):
    if rank == 1 and step == 10:
        time.sleep(5)  # cause
    dist.all_reduce(values)
    torch.cuda.synchronize()
dist.destroy_process_group()
