"""Arguments that were typed as JSON are checked against the job's annotations, and converted to them."""

import ast
from importlib import import_module
from inspect import Parameter
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from sched_protocol.errors import InvalidRequest
from sched_protocol.jobs import JobSpec
from sched_protocol.text import clip
from sched_protocol.type_names import PLAIN_TYPES

_STARS: dict[int, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


class Field(NamedTuple):
    """This is a parameter as the form shows it. An unknown type or default is empty."""

    name: str
    kind: int
    is_optional: bool
    type: str
    default: str

    @property
    def label(self) -> str:
        return _STARS.get(self.kind, "") + self.name

    @property
    def is_required(self) -> bool:
        return not self.is_optional and self.kind not in _STARS


def fields_of(spec: JobSpec) -> list[Field]:
    hints = {name: (annotation, default) for name, annotation, default in spec.hints}
    return [Field(*parameter, *hints.get(parameter[0], ("", ""))) for parameter in spec.parameters or ()]


def read_json(text: str, subject: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise InvalidRequest(f"{subject} not JSON: {cause}. Text goes in double quotes.") from None


def read_call(text: str, spec: JobSpec) -> tuple[list[Any], dict[str, Any]]:
    """Whether the call has the right number and names of arguments is left to the supervisor."""
    if not isinstance(read_json(text, "The arguments are"), list | dict):
        raise InvalidRequest('The arguments must be a JSON array, or an object such as {"name": "value"}.')
    # Each is read from its own text, as a Decimal would lose digits on its way through a float.
    given: list[Raw] | dict[str, Raw] = msgspec.json.decode(text, type=list[Raw] | dict[str, Raw])
    fields = fields_of(spec)
    rest = {field.kind: field for field in fields if field.kind in _STARS}
    if isinstance(given, list):
        placed = dict(enumerate(field for field in fields if field.kind <= Parameter.POSITIONAL_OR_KEYWORD))
        more = rest.get(Parameter.VAR_POSITIONAL)
        return [_converted(value, placed.get(place, more)) for place, value in enumerate(given)], {}
    named = {field.name: field for field in fields if field.kind not in _STARS}
    more = rest.get(Parameter.VAR_KEYWORD)
    return [], {name: _converted(value, named.get(name, more)) for name, value in given.items()}


def _converted(text: Raw, field: Field | None) -> Any:
    value = msgspec.json.decode(text)
    if field is None or not field.type or (value is None and field.default == "null"):
        return value
    try:
        return msgspec.json.decode(text, type=_type_of(ast.parse(field.type, mode="eval").body))
    except msgspec.ValidationError:
        typed = clip(bytes(text).decode(), 120)
        raise InvalidRequest(f"{field.label} must be of the type {field.type}, and {typed} is not.") from None
    except (SyntaxError, TypeError, ValueError):  # msgspec cannot judge every annotation.
        return value


def _type_of(node: ast.expr) -> Any:
    """A name that is not of a plain type allows any value. Only a worker can judge the job's own classes."""
    match node:
        case ast.Constant(value):
            return type(None) if value is None else value
        case ast.Name(name) if name in PLAIN_TYPES:
            return getattr(import_module(PLAIN_TYPES[name]), name)
        case ast.Tuple(items):
            return tuple(map(_type_of, items))
        case ast.BinOp(left, ast.BitOr(), right):
            sides = _type_of(left), _type_of(right)
            return Any if Any in sides else sides[0] | sides[1]
        case ast.Subscript(ast.Name("Literal"), values):
            return Literal[ast.literal_eval(values)]
        case ast.Subscript(ast.Name(name) as container, items) if name in PLAIN_TYPES:
            return _type_of(container)[_type_of(items)]
    return Any
