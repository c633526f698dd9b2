"""A healthy job: a perceptron in JAX, which spends its first seconds compiling and autotuning."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax
import jax.numpy as jnp


def loss(weights, x):
    for weight in weights:
        x = jax.nn.relu(x @ weight)
    return x.astype(jnp.float32).mean()


@jax.jit
def update(weights, x):
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, jax.grad(loss)(weights, x))


weights = [jnp.full((4096, 4096), 1e-4, jnp.bfloat16) for _ in range(4)]
x = jnp.ones((16384, 4096), jnp.bfloat16)
for _ in range(200):
    weights = update(weights, x)
jax.block_until_ready(weights)
