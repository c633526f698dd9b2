"""GPU time and idle time by line of Python, on made-up jobs whose true answers are known."""

from collections import Counter

import pytest
from simulated_job import FILE, MS, TORCH, US, Job, origin, site

import streamprof
from streamprof import Frame, HostSample
from streamprof.analysis import call_tree, places, time_use
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.diff_text import render_diff
from streamprof.analysis.markdown import as_markdown
from streamprof.analysis.text import as_plain_text, brief, render_table, render_window
from streamprof.analysis.windows import Windows

LOADER = Frame(f"{TORCH}/utils/data/dataloader.py", 732, "__next__")
FETCH = Frame(f"{TORCH}/utils/data/_utils/fetch.py", 52, "fetch")
BACKWARD = Frame(f"{TORCH}/autograd/__init__.py", 354, "backward")
MODEL = "/env/lib/python3.12/site-packages/transformers/models/gpt2/modeling_gpt2.py"


def analysed(batches, **options):
    analysis = Analysis(**options)
    for batch in batches:
        analysis.add(batch)
    return analysis


def by_site(report):
    return {row.site: row for row in report.sites}


def training(steps=20, loading=300 * MS, job=None):
    job = job or Job()
    for _ in range(steps):
        job.run(10, loading, LOADER, state="wait")
        job.launch(11, 20 * MS, "gemm", operator="aten::linear", stage="forward")
        job.launch(11, 1 * MS, "relu", operator="aten::relu", stage="forward")
        job.launch(12, 2 * MS, "adam", stage="optimizer")
        job.synchronize(13)
    return job


def serving(steps=3000):
    """Its step is much shorter than the sampling interval, and the host waits at line 23 for half of it."""
    job = Job()
    for _ in range(steps):
        job.run(20, 700 * US)
        job.run(21, 200 * US)
        job.launch(22, 1300 * US)
        job.synchronize(23)
    return job


def test_gpu_time_by_line_operator_and_stage():
    report = analysed(training().batches()).report()
    work = {row.site: (row.function, row.count, row.gpu_ns) for row in report.sites if row.count}
    assert work == {site(11): ("main", 40, 420 * MS), site(12): ("main", 20, 40 * MS)}
    assert [(row.name, row.count, row.total_ns) for row in report.operators + report.stages] == [
        ("aten::linear", 20, 400 * MS),
        ("aten::relu", 20, 20 * MS),
        ("forward", 40, 420 * MS),
        ("optimizer", 20, 40 * MS),
    ]


def test_a_wait_for_data_names_its_line_and_the_line_that_keeps_the_workers_busy():
    job = training()

    def worker(line, length, *inner):
        fields = origin(10, *inner, Frame(FILE, line, "__getitem__")) | {"site": site(line)}
        return HostSample("w", 10**18, 10**18 + length, job.pid, tid=job.pid, worker=99, samples=9, **fields)

    workers = worker(3, 2000 * MS, FETCH), worker(4, 100 * MS, FETCH), worker(5, 4000 * MS)
    report = analysed(job.batches(*workers)).report()
    top = report.sites[0]
    assert (top.site, top.idle_ns) == (site(10), job.idle[site(10)])
    assert [(why.reason, why.waiting_for) for why in top.idle_reasons] == [("dataloader", site(3))]
    assert sum(row.idle_ns for row in report.sites) == report.devices[0].idle_ns
    sentence = "at job.py:10 in main: waiting for a DataLoader, whose workers are at job.py:3"
    assert all(sentence in text for text in (str(report), "\n".join(brief(report))))
    assert (report.findings[0].id, report.findings[0].sites) == ("data_loading", [site(3), site(10)])
    assert (report.start_ns, report.end_ns) == (job.events[0].start_ns, job.now), "samples do not widen the span"
    assert sentence in as_plain_text(render_window(report, 0, 30))


@pytest.mark.parametrize("held", [400_000, 500])
def test_gaps_shorter_than_the_sampling_interval_go_to_the_lines_that_fill_them(monkeypatch, held):
    monkeypatch.setattr(time_use, "_MAX_HELD_EVENTS", held)
    job = serving()
    rows = by_site(analysed(job.batches(rows=100)).report())
    for line in (20, 21):
        assert rows[site(line)].idle_ns == pytest.approx(job.idle[site(line)], rel=0.2)
    for line, reason in ((22, "cuda_call"), (23, "sync")):
        assert rows[site(line)].idle_ns == pytest.approx(job.idle[site(line)], rel=0.001)
        assert [why.reason for why in rows[site(line)].idle_reasons] == [reason]


def test_without_samples_only_the_briefest_gaps_get_a_line():
    job = Job()
    for _ in range(50):
        job.run(30, 20 * US)
        job.launch(30, 2 * US)
    job.run(31, 100 * MS)
    job.launch(32, 2 * US)
    rows = by_site(analysed(job.batches(sampled=False)).report())
    assert {name: row.idle_ns for name, row in rows.items()} == {site(30): job.idle[site(30)], site(32): 5 * US}


def test_a_wait_for_the_gil_names_the_line_that_holds_it():
    job = Job()
    for holder in (50, 51, 51):
        job.launch(40, US)
        job.run(41, 100 * MS, state="gil", gil_site=site(holder))
    job.launch(40, US)
    report = analysed(job.batches()).report()
    assert [(why.reason, why.waiting_for) for why in report.sites[0].idle_reasons] == [("gil", site(51))]
    assert "job.py:41 in main: waiting for the GIL, held at job.py:51" in str(report)


def test_a_gap_that_an_autograd_thread_ends_goes_to_the_line_that_called_backward():
    job = Job()
    job.launch(60, US)
    job.run(61, 200 * MS, BACKWARD, state="wait")
    job.launch(60, US, tid=8, stage="backward")
    assert by_site(analysed(job.batches()).report())[site(61)].idle_ns == job.idle[site(61)]


def test_another_process_at_the_same_time_lends_no_samples():
    job, other = Job(), Job(pid=9)
    job.launch(60, US)
    job.run(61, 200 * MS)
    job.launch(60, US, tid=8, stage="backward")
    other.run(70, 300 * MS, BACKWARD)
    assert by_site(analysed([*job.batches(), *other.batches()]).report()).keys() == {site(60), site(61)}


def test_windows_add_up_to_the_whole():
    job, windows, totals = training(), Windows(250 * MS), Counter()
    for batch in job.batches():
        windows.add(batch)
    for window in windows.close_all():
        for row in window.sites:
            totals.update(
                {(row.site, "count"): row.count, (row.site, "gpu"): row.gpu_ns, (row.site, "idle"): row.idle_ns}
            )
    assert (totals[site(11), "count"], totals[site(11), "gpu"]) == (40, 420 * MS)
    # The first window also holds the end of the wait before the first kernel, from 250 ms to 300.
    assert totals[site(10), "idle"] == job.idle[site(10)] + 50 * MS


def test_flame_graphs_nest_and_add_up():
    job = training()
    analysis = analysed(job.batches())
    assert [(bar.frame.function, bar.frame.line, *bar[1:]) for bar in analysis.flames("gpu")] == [
        ("<module>", 1, 0, 0, 460 * MS),
        ("main", 11, 1, 0, 420 * MS),
        ("gemm", 0, 2, 0, 400 * MS),
        ("relu", 0, 2, 400 * MS, 20 * MS),
        ("main", 12, 1, 420 * MS, 40 * MS),
        ("adam", 0, 2, 420 * MS, 40 * MS),
    ]
    bars = analysis.flames("idle")
    assert bars[0].total_ns == analysis.report().devices[0].idle_ns
    assert [(bar.frame.function, bar.total_ns) for bar in bars[1:4]] == [
        (name, job.idle[site(10)]) for name in ("main", "__next__", "dataloader")
    ]


def test_endless_stacks_take_bounded_tables_and_keep_their_sites(monkeypatch):
    monkeypatch.setattr(places, "_MAX_PLACES", 20)
    monkeypatch.setattr(places, "_MAX_SITES", 12)
    monkeypatch.setattr(call_tree, "_MAX_NODES", 10)
    job = Job()
    for number in range(500):
        job.launch(1, MS, **origin(2, Frame(f"<eval_with_key>.{number}", 1, "forward")))
    for line in range(100, 600):
        job.launch(line, US)
    analysis = analysed(job.batches(rows=50))
    rows = by_site(analysis.report())
    assert (rows[site(2)].count, sum(row.count for row in rows.values())) == (500, 1000)
    assert (len(rows) <= 12, places.OTHER_SITES in rows, len(analysis._origins.places.all) < 60) == (True,) * 3
    assert sum(bar.total_ns for bar in analysis.flames("gpu") if bar.depth == 0) == 500 * MS + 500 * US


def test_diff_names_the_line_that_was_mended_whatever_the_runs_lengths():
    before, after = (analysed(job.batches()).report() for job in (training(21), training(42, loading=30 * MS)))
    changes = streamprof.diff(before, after)
    assert (changes.site_idle[0].name, changes.site_idle[0].change) == (site(10), pytest.approx(-0.9, abs=0.01))
    assert {row.added_ns for row in changes.sites + changes.operators} == {0}
    assert "job.py:10" in as_plain_text(render_diff(changes))


def test_diff_of_lines_leaves_out_start_up_where_both_runs_have_steps():
    def report(start_up, loading):
        job = Job()
        job.launch(2, MS, "initialise")
        job.run(3, start_up)
        return analysed(training(loading=loading, job=job).batches()).report()

    changes = streamprof.diff(report(9000 * MS, 60 * MS), report(1000 * MS, 30 * MS))
    assert (changes.site_idle[0].name, changes.site_idle[0].change) == (site(10), pytest.approx(-0.5, abs=0.02))
    assert not {site(2), site(3)} & {row.name for row in changes.site_idle + changes.sites}
    assert "Steady lines' idle time" in as_plain_text(render_diff(changes))


def library_job():
    """Its one line runs a library, as `trainer.train()` does."""
    job, linear = Job(), Frame(f"{TORCH}/nn/modules/linear.py", 134, "forward")
    job.launch(9, 5 * MS, "initialise", **origin(9, Frame(MODEL, 1, "__init__")))
    for _ in range(20):
        job.run(10, 100 * MS, Frame(MODEL, 12, "prepare"))
        job.launch(10, 20 * MS, "gemm", **origin(10, Frame(MODEL, 697, "forward"), linear))
        job.launch(10, 5 * MS, "gelu", **origin(10, Frame(MODEL, 66, "activate")))
        job.synchronize(10)
    return analysed(job.batches()).report()


def test_the_time_of_a_line_that_runs_a_library_is_also_given_by_the_librarys_lines():
    report = library_job()
    work = {row.site: (row.function, row.count, row.gpu_ns) for row in report.library_sites if row.count}
    assert work == {
        f"{MODEL}:1": ("__init__", 1, 5 * MS),
        f"{MODEL}:697": ("forward", 20, 400 * MS),
        f"{MODEL}:66": ("activate", 20, 100 * MS),
    }
    assert [row.site for row in report.steady.sites] == [site(10)]
    assert [row.site for row in report.steady.library_sites] == [f"{MODEL}:{line}" for line in (12, 697, 66)]
    assert report.steady.library_sites[0].idle_ns == pytest.approx(report.steps.steady_count * 100 * MS, rel=0.02)
    for text in (str(report), as_markdown(report), as_plain_text(render_table(report, "library", 10))):
        assert "transformers/models/gpt2/modeling_gpt2.py:697 in forward" in text
    assert "in libraries" not in str(analysed(training().batches()).report())


@pytest.mark.parametrize(
    ("width", "shown"), [(80, "\ntransformers/models/gpt2/modeling_gpt2.py:697 "), (66, "/gpt2/modeling_gpt2.py:697 ")]
)
def test_a_line_that_is_cut_to_fit_keeps_its_number(width, shown):
    text = as_plain_text(render_table(library_job(), "library", 10), width)
    assert shown in text
    assert "in forward" not in text


def test_one_table_by_itself_or_a_sentence_if_it_is_empty():
    report = analysed(training().batches()).report()
    assert as_plain_text(render_table(report, "stage", 10)).split() == (
        "Stages Share Total Count forward 91.3% 420 ms 40 optimizer 8.7% 40.0 ms 20".split()  # noqa: SIM905
    )
    assert "aten::linear" in as_plain_text(render_table(report, "operator", 10))
    assert "No GPU work here has a known site" in as_plain_text(render_table(Analysis().report(), "site", 10))


def test_names_from_a_stack_stay_text_in_a_terminal():
    job, frame = Job(), Frame("/home/me/\x1b[2J[bold].py", 3, "\x1b]0;f")
    job.launch(1, MS, **origin(1, frame), operator="\x1b[31m[/op]")
    job.run(1, 50 * MS, frame)
    job.launch(1, MS)
    report = analysed(job.batches()).report()
    text = str(report) + "".join(brief(report))
    assert ("\x1b" in text, r"\x1b[2J[bold].py:3 in \x1b]0;f" in text, "[/op]" in text) == (False, True, True)


def test_a_finding_about_one_gpu_never_names_another_gpus_line():
    other = Job(pid=9)
    for _ in range(20):
        other.run(80, 100 * MS)
        other.launch(81, MS, gpu="other")
    report = analysed([*training().batches(), *other.batches()]).report()
    (finding,) = (one for one in report.findings if (one.id, one.gpu) == ("host_stalls", "other"))
    assert "job.py:10" not in finding.evidence
