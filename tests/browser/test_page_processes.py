"""What the page says of processes and ranks."""

from pages import EPOCH, showing
from playwright.async_api import expect

from streamprof import Batch, Kernel, Process
from streamprof.formats.recording_writer import create_recording
from streamprof.model.events import Gpu

NOTE_DRAWN_TEXT = """
    window.drawn = new Set();
    const fillText = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
      window.drawn.add(text);
      fillText.call(this, text, ...rest);
    };
"""


def job_on_one_gpu(path, *states):
    writer = create_recording(str(path))
    for rank, state in enumerate(states):
        process = Process("job", EPOCH, EPOCH + 9000, rank + 1, state=state, rank=rank, gpus=(Gpu(0, "GPU-a", "H200"),))
        kernel = Kernel("work", EPOCH + 1000 * rank, EPOCH + 5000, rank + 1, 0, 7, gpu="GPU-a")
        writer.write([Batch.of([process]), Batch.of([kernel])])
    writer.close()
    return path


async def test_a_heading_says_why_a_processs_lanes_stop_early(page, tmp_path):
    await page.add_init_script(NOTE_DRAWN_TEXT)
    async with showing(page, job_on_one_gpu(tmp_path / "a.arrows", "ended", "cut_off", "vanished")):
        for heading in (
            "Rank 0 · job · pid 1",
            "Rank 1 · job · pid 2 · still running when tracing ended",
            "Rank 2 · job · pid 3 · died suddenly",
        ):
            await page.wait_for_function("text => window.drawn.has(text)", arg=heading, timeout=5000)
        await expect(page.get_by_role("alert")).to_contain_text("1 process went on running after tracing ended")


async def test_ranks_that_share_a_gpu_are_told_apart(page, tmp_path):
    async with showing(page, job_on_one_gpu(tmp_path / "a.arrows", "ended", "ended"), view="tab=ranks"):
        await page.get_by_label("Measure").select_option("Compute time")
        await expect(page.get_by_test_id("worst-rank")).to_contain_text("Rank 0 has the most")
