import anyio

import streamprof
from streamprof import ApiCall, Filter, Kernel


async def test_handlers_get_everything_and_harm_no_other(cuda, caplog):
    plain, awaited = [], []

    async def slow(event):
        await anyio.sleep(0.001)
        awaited.append(event.name)

    async with streamprof.profile() as profiler:
        broken = profiler.on(Kernel, lambda event: 1 / 0)
        profiler.on(Filter(Kernel, name="b"), slow)
        profiler.on(ApiCall, plain.append)
        closed = profiler.on("kernel", lambda event: (plain.append(event), closed.close()))
        cuda.launch("a", count=3)
        cuda.launch("b", count=20)
    assert (len(plain), awaited, broken.errors) == (23 + 1, ["b"] * 20, 23)
    assert len(caplog.records) == 1


async def test_a_stuck_handler_does_not_hold_up_a_cancelled_block(cuda):
    with anyio.CancelScope() as scope:
        async with streamprof.profile() as profiler:
            stuck = profiler.on(Kernel, lambda event: anyio.sleep_forever())
            cuda.launch(count=5)
            await profiler.flush()
            scope.cancel()
            await anyio.sleep_forever()
    assert stuck.lost == 4
