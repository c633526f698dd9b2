"""What is read from a Python stack, and how stacks travel in batches."""

import re

import pytest

from streamprof import Batch, Filter, Frame, Kernel, Range
from streamprof.model import stacks

PACKAGES = "/opt/env/lib/python3.12/site-packages"
USER, HELPER = Frame("/home/me/train.py", 12, "main"), Frame("/home/me/torch/model.py", 40, "forward")
MODULE = Frame(f"{PACKAGES}/torch/nn/modules/module.py", 1790, "Module._call_impl")
LINEAR = Frame(f"{PACKAGES}/torch/nn/modules/linear.py", 134, "forward")
BERT = Frame(f"{PACKAGES}/transformers/models/bert/modeling_bert.py", 220, "forward")
STEP = Frame(f"{PACKAGES}/torch/optim/optimizer.py", 517, "wrapper")
CLOSURE = Frame(f"{PACKAGES}/lightning/pytorch/plugins/precision/precision.py", 109, "_wrap_closure")
BACKWARD = Frame(f"{PACKAGES}/torch/autograd/__init__.py", 354, "backward")
LOADER = Frame(f"{PACKAGES}/torch/utils/data/dataloader.py", 732, "__next__")
FORKED_WORKER = LOADER, Frame(f"{PACKAGES}/torch/utils/data/_utils/worker.py", 320, "_worker_loop")
QUEUE = Frame("/usr/lib/python3.12/multiprocessing/queues.py", 113, "get")


def at(file):
    return Frame(file, 7, "f")


@pytest.mark.parametrize(
    ("stack", "site"),
    [
        ([USER, MODULE, HELPER, MODULE, LINEAR], HELPER),
        ([USER, MODULE, BERT, MODULE, LINEAR], USER),
        ([at("/opt/env/bin/vllm"), BERT, MODULE, LINEAR], BERT),
        ([at("<frozen runpy>"), BERT, LINEAR, QUEUE], BERT),
        ([USER, at("/tmp/torchinductor_me/ab/cabc.py"), at("<eval_with_key>.3")], USER),
        ([USER, at("/src/pytorch/torch/nn/functional.py"), at("/usr/lib/python3/dist-packages/numpy/a.py")], USER),
        ([USER, at("<string>")], USER),
        ([at("<string>"), LINEAR], at("<string>")),
        ([BERT, at("/tmp/ipykernel_12/34.py"), BERT], at("/tmp/ipykernel_12/34.py")),
        (
            [at("train.py"), at("transformers/trainer.py"), at("torch/nn/functional.py"), at("threading.py")],
            at("train.py"),
        ),
        ([QUEUE, LINEAR], None),
        ([], None),
    ],
)
def test_the_site_is_the_users_innermost_line_or_else_a_librarys(stack, site):
    assert stacks.locate(tuple(stack)).site == (f"{site.file}:{site.line}" if site else "")


@pytest.mark.parametrize(
    ("stack", "stage"),
    [
        ([USER, MODULE, LINEAR], "forward"),
        ([USER, BACKWARD], "backward"),
        ([USER, STEP], "optimizer"),
        ([USER, STEP, CLOSURE, HELPER, MODULE, BERT], "forward"),
        ([USER, STEP, CLOSURE, BACKWARD], "backward"),
        ([USER, STEP, CLOSURE, HELPER], ""),
        ([USER], ""),
    ],
)
def test_the_stage_is_that_of_the_innermost_frame_that_marks_one(stack, stage):
    assert stacks.locate(tuple(stack)).stage == stage


@pytest.mark.parametrize(
    ("stack", "state", "reason"),
    [
        ([USER, LOADER, QUEUE], "wait", "dataloader"),
        ([USER, LOADER, QUEUE], "gil", "gil"),
        ([USER, LOADER], "gc", "gc"),
        (
            [USER, at(f"{PACKAGES}/torch/_dynamo/convert_frame.py"), at("<frozen importlib._bootstrap>")],
            "io",
            "compile",
        ),
        ([USER, at(f"{PACKAGES}/torch/serialization.py")], "", "io"),
        ([USER, at("<frozen importlib._bootstrap_external>")], "", "import"),
        ([USER, *FORKED_WORKER, at("/usr/lib/python3.12/selectors.py")], "wait", "wait"),
        ([USER, *FORKED_WORKER, at(f"{PACKAGES}/torch/utils/data/_utils/fetch.py"), USER], "wait", "dataloader"),
        ([USER], "sleep", "sleep"),
        ([USER, BERT], "", "python"),
    ],
)
def test_a_samples_reason(stack, state, reason):
    assert stacks.reason_of(tuple(stack), state) == reason


@pytest.mark.parametrize(
    ("stack", "frame"),
    [
        ([USER, CLOSURE, MODULE, BERT, MODULE, LINEAR], BERT),
        ([USER, BERT, at(f"{PACKAGES}/torch/_dynamo/convert_frame.py"), at(f"{PACKAGES}/sympy/core/add.py")], BERT),
        ([USER, at("<frozen importlib._bootstrap>"), at(f"{PACKAGES}/sympy/__init__.py")], None),
        ([USER, at("<frozen importlib._bootstrap>"), HELPER, BERT], BERT),
        ([USER, CLOSURE, HELPER, LINEAR], None),
        ([CLOSURE, BERT, LINEAR], None),
    ],
)
def test_the_line_of_the_library_that_the_user_called(stack, frame):
    assert stacks.library_frame(tuple(stack)) == frame


def test_a_deep_stack_keeps_both_its_ends():
    frames = [Frame("deep.py", line, "recurse") for line in range(5000)]
    kept = stacks.decode(stacks.encode(frames))
    assert kept == (*frames[:128], stacks.OMITTED, *frames[-128:])
    assert stacks.decode(stacks.encode(kept)) == kept


def test_stacks_come_out_of_a_batch_as_they_went_in_and_a_malformed_one_is_empty():
    kernels = [Kernel(stack=(USER, at('é"\n.py'))), Kernel(), Kernel(stack=(USER,))]
    assert list(Batch.of(kernels)) == kernels
    assert {kernel.stack for kernel in Batch.of(kernels).replace(stack="[{")} == {()}


def test_filters_on_site_operator_and_stage():
    first = Kernel("a", site="/home/me/train.py:12", operator="aten::linear", stage="forward")
    second = Kernel("b", site="/home/me/train.py:120", operator="AddmmBackward0", stage="backward")

    def kept(**conditions):
        return list(Filter(**conditions).apply(Batch.of([first, second])) or ())

    assert kept(site="train.py") == [first, second]
    assert kept(site=re.compile(r":12$")) == kept(operator="LINEAR") == kept(stage="forward") == [first]
    assert kept(stage="backward", operator="linear") == []
    assert Filter(site="").apply(Batch.of([Range("step")])) is None
    with pytest.raises(TypeError, match="site must be a string"):
        Filter(site=12)
