"""A render loop on cuda-python alone, and the workload of `streamprof demo`.

    streamprof run -- python examples/frame_loop.py --seconds 60

Each frame sets the context, allocates and uploads two small parameter blocks, draws a Julia set in 16x16 blocks on a
stream, synchronizes and frees. Allocating and synchronizing in every frame is what a profiler should catch you at.
"""

import argparse
import ctypes
import math
import struct
import sys
import time
from contextlib import suppress
from typing import Any

from cuda.bindings import driver as cu

WIDTH, HEIGHT, BLOCK = 1920, 1080, 16

# PTX, which the driver compiles by itself, so neither a toolkit nor NVRTC is needed. In CUDA C++ the signature would be
#   render_julia(unsigned* image, const View* view, const Fractal* fractal)
# with View {int width, height; float scale;} and Fractal {float re, im; int iterations;}.
PTX = b"""
.version 7.0
.target sm_50
.address_size 64

.visible .entry _Z12render_juliaPjPK4ViewPK7Fractal(.param .u64 image, .param .u64 view, .param .u64 fractal)
{
    .reg .pred outside, done;
    .reg .s32 x, y, width, height, step, limit, a, b, c;
    .reg .f32 scale, re, im, zx, zy, xx, yy, t;
    .reg .u64 pointer, offset;

    ld.param.u64 pointer, [view];
    ld.s32 width, [pointer];
    ld.s32 height, [pointer + 4];
    ld.f32 scale, [pointer + 8];
    ld.param.u64 pointer, [fractal];
    ld.f32 re, [pointer];
    ld.f32 im, [pointer + 4];
    ld.s32 limit, [pointer + 8];

    mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mov.u32 c, %tid.x; mad.lo.s32 x, a, b, c;
    mov.u32 a, %ctaid.y; mov.u32 b, %ntid.y; mov.u32 c, %tid.y; mad.lo.s32 y, a, b, c;
    setp.ge.s32 outside, x, width;
    setp.ge.or.s32 outside, y, height, outside;
    @outside ret;

    shr.s32 a, width, 1; sub.s32 a, x, a; cvt.rn.f32.s32 zx, a; mul.f32 zx, zx, scale;
    shr.s32 a, height, 1; sub.s32 a, y, a; cvt.rn.f32.s32 zy, a; mul.f32 zy, zy, scale;
    mov.s32 step, 0;
ITERATE:
    mul.f32 xx, zx, zx;
    mul.f32 yy, zy, zy;
    add.f32 t, xx, yy;
    setp.gt.f32 done, t, 4.0;
    setp.ge.or.s32 done, step, limit, done;
    @done bra STORE;
    add.f32 t, zx, zx;
    fma.rn.f32 zy, t, zy, im;
    sub.f32 zx, xx, yy;
    add.f32 zx, zx, re;
    add.s32 step, step, 1;
    bra ITERATE;
STORE:
    mad.lo.s32 a, y, width, x;
    mul.wide.s32 offset, a, 4;
    ld.param.u64 pointer, [image];
    add.u64 pointer, pointer, offset;
    st.s32 [pointer], step;
    ret;
}
\0"""


def check(result: tuple[Any, ...]) -> Any:
    """cuda-python returns the error code first, then any value."""
    if result[0] != cu.CUresult.CUDA_SUCCESS:
        sys.exit(f"CUDA failed with {result[0].name}")
    return result[-1]


class Renderer:
    def __init__(self) -> None:
        check(cu.cuInit(0))
        self.context = check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(0))))
        check(cu.cuCtxSetCurrent(self.context))
        module = check(cu.cuModuleLoadData(PTX))
        self.kernel = check(cu.cuModuleGetFunction(module, b"_Z12render_juliaPjPK4ViewPK7Fractal"))
        self.stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.image = check(cu.cuMemAlloc(WIDTH * HEIGHT * 4))

    def upload(self, block: bytes) -> Any:
        pointer = check(cu.cuMemAlloc(len(block)))
        check(cu.cuMemcpyHtoDAsync(pointer, block, len(block), self.stream))
        return pointer

    def draw(self, frame: int) -> None:
        check(cu.cuCtxSetCurrent(self.context))
        angle = frame / 120 * math.pi
        view = self.upload(struct.pack("iif", WIDTH, HEIGHT, 2.4 / HEIGHT))
        fractal = self.upload(struct.pack("ffi", 0.7885 * math.cos(angle), 0.7885 * math.sin(angle), 20_000))
        grid = (math.ceil(WIDTH / BLOCK), math.ceil(HEIGHT / BLOCK), 1)
        arguments = ((int(self.image), int(view), int(fractal)), (ctypes.c_void_p,) * 3)
        check(cu.cuLaunchKernel(self.kernel, *grid, BLOCK, BLOCK, 1, 0, self.stream, arguments, 0))
        check(cu.cuStreamSynchronize(self.stream))
        check(cu.cuMemFree(view))
        check(cu.cuMemFree(fractal))


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a turning Julia set on the GPU.")
    parser.add_argument("--frames", type=int, default=sys.maxsize, help="stop after this many frames")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--fps", type=float, default=120, help="the most frames a second; inf for no limit")
    options = parser.parse_args()

    renderer = Renderer()
    began = time.monotonic()
    frames = 0
    with suppress(KeyboardInterrupt):
        while frames < options.frames and time.monotonic() - began < options.seconds:
            renderer.draw(frames)
            frames += 1
            time.sleep(max(began + frames / options.fps - time.monotonic(), 0))
    print(f"{frames} frames")


if __name__ == "__main__":
    main()
