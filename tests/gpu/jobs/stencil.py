"""A simulation in CuPy, whose update is many separate passes over memory."""

import cupy

u, v = cupy.ones((4096, 4096), "f"), cupy.zeros((4096, 4096), "f")
for _ in range(500):
    u, v = u - u * v * v + 0.04 * (1 - u), v + u * v * v - 0.1 * v  # cause
    total = u.sum()
cupy.cuda.Device().synchronize()
