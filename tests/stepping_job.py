"""A made-up training job with a start-up, steps of about 10 ms, and one step that waits for its data."""

from simulated_job import MS, TORCH, Job

from streamprof import Frame, Gpu, Process
from streamprof.formats.recording_writer import create_recording

LOADER = Frame(f"{TORCH}/utils/data/dataloader.py", 700, "__next__")
SHAPE = {"grid": (528, 1, 1), "block": (256, 1, 1), "registers": 64}


def record_job(path, *, steps=40, slow=17, wait_ms=200, gemm="sm90_gemm_bf16", command="train"):
    job = Job()
    start = job.now
    job.launch(3, 300 * MS, "autotune")
    job.synchronize(3)
    for step in range(steps):
        job.run(10, wait_ms * MS if step == slow else MS, LOADER)
        job.launch(11, 3 * MS, gemm, stage="forward", **SHAPE)
        job.launch(12, MS, "vectorized_elementwise_kernel", stage="forward")
        job.launch(13, 5 * MS, "flash_bwd_kernel", stage="backward")
        job.synchronize(14)
    gpus = (Gpu(0, "gpu", "NVIDIA H100 80GB HBM3"),)
    writer = create_recording(str(path))
    for batch in job.batches(Process(command, start, start, job.pid, gpus=gpus, state="ended")):
        writer.write([batch])
    writer.close()
    return path
