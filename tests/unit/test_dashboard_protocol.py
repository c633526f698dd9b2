"""The page's TypeScript types, which are generated from the server's Structs."""

import json
import runpy
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec
import pytest
from support import ROOT, TRAIN, ask, view_url
from websockets.asyncio.client import connect

import streamprof
from streamprof.net.dashboard.views import QUESTIONS

generator = SimpleNamespace(**runpy.run_path(str(ROOT / "web/generate_protocol.py")))


def test_the_committed_types_are_up_to_date():
    stale = f"{generator.OUTPUT.relative_to(ROOT)} is out of date: run `{generator.COMMAND}`, then `make web`"
    assert generator.OUTPUT.read_text() == generator.generate(), stale


class Base(msgspec.Struct):
    at: int


class Answer(Base):
    """An answer."""

    means: list[float | None]
    """One for each slice."""
    names: list[str] = []
    extra: str | msgspec.UnsetType = msgspec.UNSET


def test_a_struct_keeps_its_base_and_docs_and_only_unset_fields_are_optional():
    declarations = generator.Declarations()
    assert declarations.expression(msgspec.inspect.type_info(Answer | None)) == "Answer | null"
    assert declarations.texts["Answer"].splitlines() == [
        "/** An answer. */",
        "export interface Answer extends Base {",
        "  /** One for each slice. */",
        "  means: (number | null)[];",
        "  names: string[];",
        "  extra?: string;",
        "}",
    ]


@pytest.mark.parametrize(
    ("type", "message"), [(dict[str, Any], "no TypeScript type"), (tuple[Base, msgspec.defstruct("Base", [])], "named")]
)
def test_an_untyped_field_or_a_repeated_name_is_refused(type, message):
    with pytest.raises(TypeError, match=message):
        generator.Declarations().expression(msgspec.inspect.type_info(type))


async def test_real_answers_have_the_declared_types():
    """msgspec does not check a Struct as it is built, so this decodes each answer by its annotation."""
    async with streamprof.open(TRAIN) as profiler, connect(view_url(await profiler.serve()), max_size=None) as page:
        while not (status := await ask(page, "status"))["ended"]:
            pass
        span = status["extent"]
        place = await ask(page, "locate", subject="kernels", span=span)
        questions = {
            "status": {},
            "overview": {"width": 50},
            "timeline": {"width": 50},
            "figures": {"table": "copies", "listing": {"order": "bytes"}},
            "selected": {"span": [span[1] // 2, span[1]]},
            "ranks": {},
            "steps": {"span": [span[1] // 2, span[1]]},
            "compare": {"baseline": span},
            "details": {"lane": place["lane"], "span": [place["start"]] * 2, "end": place["end"]},
            "pick": {"lane": place["lane"], "span": span},
            "search": {"text": "cuda", "after": 0},
            "neighbour": {"after": place},
            "locate": {"subject": "work", "span": span},
        }
        types = {cls.__struct_config__.tag: get_type_hints(cls.answer)["return"] for cls in QUESTIONS}
        for tag, fields in questions.items():
            answer = await ask(page, tag, **fields)
            assert answer
            assert json.loads(msgspec.json.encode(msgspec.convert(answer, types[tag]))) == answer


async def test_the_status_gives_each_notices_code(tmp_path):
    (tmp_path / "cut.arrows").write_bytes(TRAIN.read_bytes()[:-4])
    async with streamprof.open(tmp_path / "cut.arrows") as profiler, connect(view_url(await profiler.serve())) as page:
        while not (status := await ask(page, "status"))["ended"]:
            pass
    assert (status["notices"], status["notice_codes"]) == (list(profiler.notices), ["file_cut_off"])
