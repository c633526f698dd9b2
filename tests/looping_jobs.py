"""Made-up jobs, one for each sort of loop. `STEP_US` gives the length of their steps."""

import random

from simulated_job import MS, US, Job


def layers(job, stage="forward", shape="", count=6):
    for _ in range(count):
        job.launch(20, 100 * US, f"layer_norm {stage}", stage=stage)
        job.launch(21, 400 * US, f"gemm {stage} {shape}", stage=stage)
        job.launch(22, 100 * US, f"elementwise {stage}", stage=stage)


def passes(job, shape=""):
    layers(job, shape=shape)
    job.launch(23, 100 * US, "loss")
    layers(job, "backward", shape)


def update(job):
    for _ in range(3):
        job.launch(24, 100 * US, "multi_tensor_apply_kernel<FusedAdam>", stage="optimizer")


def set_up(job):
    for _ in range(30):
        job.launch(5, 10 * US, "normal_kernel")
        job.launch(5, 10 * US, "fill_kernel")
    job.run(6, 2000 * MS)
    job.load_module()


def training(job, step):
    passes(job)
    update(job)


def accumulating(job, step):
    for _ in range(4):
        passes(job)
    update(job)


def evaluating(job, step):
    for _ in range(20 if step % 10 == 5 else 0):
        layers(job)
    training(job, step)


def varying_shapes(job, step):
    passes(job, shape=random.Random(step).randrange(9))
    for _ in range(step % 3):
        job.launch(21, 0, "splitKreduce", stage="backward")
    update(job)


def logging(job, step):
    job.copy(19, 0, "HtoD", 10**6)
    layers(job)
    if step % 5 == 4:
        job.launch(30, 0, "mean")
        job.synchronize(30)


def token_loop(job, step):
    job.launch(19, 0, "embedding", stage="forward")
    layers(job, shape="prefill" if step % 8 == 0 else "")
    job.launch(23, 300 * US, "argmax")
    job.copy(24, 0, "DtoH", 8)
    job.synchronize(24)


def only_layers(job, step):
    layers(job, count=12)
    job.synchronize(24)


def replays(job, step):
    job.replay(20, [100 * US] * 30)
    if step % 8 == 7:
        job.synchronize(21)


def inner_loop(job, step):
    layers(job)
    for _ in range(20):
        job.launch(25, 10 * US, "norm")
        job.copy(26, 0, "DtoH", 4)
        job.synchronize(26)


STEP_US = {
    training: 7600,
    accumulating: 29_500,
    evaluating: 7600,
    varying_shapes: 7600,
    logging: 3600,
    token_loop: 3900,
    only_layers: 7200,
    replays: 3000,
    inner_loop: 4000,
}


def job_of(step, count=40):
    job = Job()
    set_up(job)
    for number in range(count):
        step(job, number)
    job.synchronize(40)
    job.run(41, 1000 * MS)
    job.copy(42, 10 * MS, "DtoH", 10**8)
    return job
