import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy

step = jax.jit(jax.numpy.tanh)
x = jax.device_put(numpy.ones(1024, numpy.float32))
for _ in range(250):
    x = step(x)
x.block_until_ready()
