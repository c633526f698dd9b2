"""Writes web/src/protocol.ts from the Structs of the dashboard's questions and answers.

Run it with the project's Python after changing streamprof/net/dashboard. A test fails until that is done.
"""

import ast
import inspect
import json
import sys
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import get_type_hints

from msgspec import NODEFAULT, Struct
from msgspec import inspect as schema

from streamprof.net.dashboard.base import Question
from streamprof.net.dashboard.html_diff import SavedDiff
from streamprof.net.dashboard.views import QUESTIONS
from streamprof.net.dashboard.views.saved import SavedRun

OUTPUT = Path(__file__).parent / "src/protocol.ts"
COMMAND = "python web/generate_protocol.py"

_HEADER = f"""\
// Generated from streamprof/net/dashboard by `{COMMAND}`. Do not edit it.
// Times are nanoseconds from the stream's origin."""
_LINE_WIDTH = 110
_SCALARS: dict[type[schema.Type], str] = {
    schema.BoolType: "boolean",
    schema.IntType: "number",
    schema.FloatType: "number",
    schema.StrType: "string",
    schema.NoneType: "null",
    # A file is sent as a binary message.
    schema.BytesType: "Blob",
}


def _comment(text: str | None, indent: str = "") -> list[str]:
    words = " ".join((text or "").split())
    if len(line := f"{indent}/** {words} */") <= _LINE_WIDTH:
        return [line] if words else []
    prefix = f"{indent} * "
    lines = textwrap.wrap(words, _LINE_WIDTH, initial_indent=prefix, subsequent_indent=prefix)
    return [f"{indent}/**", *lines, f"{indent} */"]


def _field_docs(cls: type) -> dict[str, str]:
    """Returns the docstring under each field of a class and its bases. Python keeps these only in the source."""
    docs = {}
    for base in reversed(cls.__mro__[: cls.__mro__.index(Struct)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    docs[name] = text
    return docs


def _struct_info(cls: type) -> schema.StructType:
    info = schema.type_info(cls)
    assert isinstance(info, schema.StructType)
    return info


class Declarations:
    """Translates types to TypeScript, and collects the named types that they refer to."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._sources: dict[str, object] = {}

    def expression(self, info: schema.Type) -> str:
        """Returns a type as TypeScript. Raises `TypeError` if it has no translation, or its name is taken."""
        match info:
            case schema.Metadata():
                extra, body = info.extra_json_schema or {}, self.expression(info.type)
                name: str = extra.get("title", "")
                if name and self._is_new(name, body):
                    self.texts[name] = "\n".join([*_comment(extra.get("description")), f"export type {name} = {body};"])
                return name or body
            case schema.StructType():
                if self._is_new(info.cls.__name__, info.cls):
                    self.texts[info.cls.__name__] = "\n".join([*_comment(info.cls.__doc__), *self._struct(info)])
                return info.cls.__name__
            case schema.UnionType():
                return " | ".join(dict.fromkeys(map(self.expression, info.types)))
            case schema.LiteralType():
                return " | ".join(map(json.dumps, info.values))
            case schema.TupleType():
                return f"[{', '.join(map(self.expression, info.item_types))}]"
            case schema.CollectionType():
                item = self.expression(info.item_type)
                return f"({item})[]" if " | " in item else f"{item}[]"
            case schema.DictType():
                return f"Record<{self.expression(info.key_type)}, {self.expression(info.value_type)}>"
        if type(info) not in _SCALARS:
            raise TypeError(f"{info} has no TypeScript type. Use a Struct or a more exact annotation.")
        return _SCALARS[type(info)]

    def question(self, cls: type[Question]) -> list[str]:
        """Returns a question's entry in `Questions`. The page may leave out the fields that have defaults."""
        info, docs, lines = _struct_info(cls), _field_docs(cls), []
        for field in info.fields:
            if field.name not in Question.__struct_fields__:
                lines += self._member(field, docs, "    ", optional=not field.required)
        body = [f"  {info.tag}: {{", *lines, "  };"] if lines else [f"  {info.tag}: Record<string, never>;"]
        return [*_comment(cls.__doc__, "  "), *body]

    def _is_new(self, name: str, source: object) -> bool:
        is_new = name not in self._sources
        if self._sources.setdefault(name, source) != source:
            raise TypeError(f"two types of the protocol are named {name}: {self._sources[name]} and {source}")
        return is_new

    def _struct(self, info: schema.StructType) -> list[str]:
        name, base = info.cls.__name__, info.cls.__bases__[0]
        if info.array_like:
            items = ", ".join(f"{field.name}: {self.expression(field.type)}" for field in info.fields)
            return [f"export type {name} = [{items}];"]
        inherited = () if base is Struct else _struct_info(base).fields
        extends = f" extends {self.expression(_struct_info(base))}" if inherited else ""
        docs, lines = _field_docs(info.cls), []
        for field in info.fields:
            if all(field.name != other.name for other in inherited):
                # Defaults are sent too, so only a field that defaults to UNSET can be absent.
                has_value = field.default is not NODEFAULT or field.default_factory is not NODEFAULT
                lines += self._member(field, docs, "  ", optional=not (field.required or has_value))
        return [f"export interface {name}{extends} {{", *lines, "}"]

    def _member(self, field: schema.Field, docs: dict[str, str], indent: str, *, optional: bool) -> list[str]:
        declaration = f"{indent}{field.encode_name}{'?' * optional}: {self.expression(field.type)};"
        return [*_comment(docs.get(field.name), indent), declaration]


def generate() -> str:
    """Returns the text of protocol.ts."""
    declarations, questions, answers = Declarations(), [], []
    constants: dict[str, object] = {}
    for cls in QUESTIONS:
        questions += declarations.question(cls)
        answer = schema.type_info(get_type_hints(cls.answer, include_extras=True)["return"])
        answers.append(f"  {_struct_info(cls).tag}: {declarations.expression(answer)};")
        constants |= getattr(sys.modules[cls.__module__], "PAGE_CONSTANTS", {})
    for saved in (SavedRun, SavedDiff):
        declarations.expression(schema.type_info(saved))
    blocks = [
        _HEADER,
        "\n".join(f"export const {name} = {json.dumps(value)};" for name, value in constants.items()),
        "\n".join(["/** The fields of each question, by its tag. */", "export interface Questions {", *questions, "}"]),
        "\n".join(["/** The answer to each question, by its tag. */", "export interface Answers {", *answers, "}"]),
        *(text for _, text in sorted(declarations.texts.items())),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(generate())
