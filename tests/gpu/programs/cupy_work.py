import cupy

increment = cupy.RawKernel('extern "C" __global__ void increment(float* x) { x[threadIdx.x] += 1; }', "increment")
x = cupy.zeros(64, cupy.float32)
for _ in range(400):
    increment((1,), (64,), (x,))
for _ in range(150):
    cupy.sqrt(x, out=x)
cupy.cuda.Device().synchronize()
