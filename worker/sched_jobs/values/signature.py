"""A typed signature packs and unpacks one job's arguments and results, by the job's annotations."""

from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from sched_protocol.errors import InvalidArguments
from sched_protocol.jobs import Parameters, check_call
from sched_protocol.values import argument_title, pack, pack_call, unpack, unpack_call
from sched_protocol.values.types import Instance

from .annotation import Annotation
from .hints import evaluate, signature_of
from .nodes import Misfit
from .registered import registrations

Call = tuple[Sequence[Any], dict[str, Any]]

_RESULT = "the result"
_ANYTHING = Annotation(Any)


class _Annotations:
    def __init__(self, function: Callable[..., Any] | None, knows_positions: bool) -> None:
        self.registrations = len(registrations)
        self.result = self._more_positional = self._more_keywords = _ANYTHING
        self._by_place: dict[int | str, Annotation] = {}
        if function is not None:
            self._read(function, knows_positions)
        arguments = (*self._by_place.values(), self._more_positional, self._more_keywords)
        self.name_classes = any(annotation.names_classes for annotation in arguments)

    def at(self, place: int | str) -> Annotation:
        return self._by_place.get(place, self._more_positional if type(place) is int else self._more_keywords)

    def _read(self, function: Callable[..., Any], knows_positions: bool) -> None:
        try:
            signature = signature_of(function)
        except ValueError:  # Some functions that are written in C have no signature.
            return
        self.result = _annotation(signature.return_annotation, function)
        for position, parameter in enumerate(signature.parameters.values()):
            annotation = _annotation(parameter.annotation, function)
            if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                self._by_place[parameter.name] = annotation
            if parameter.kind is Parameter.VAR_KEYWORD:
                self._more_keywords = annotation
            elif knows_positions and parameter.kind is Parameter.VAR_POSITIONAL:
                self._more_positional = annotation
            elif knows_positions and parameter.kind is not Parameter.KEYWORD_ONLY:
                self._by_place[position] = annotation


def _annotation(written: Any, function: Callable[..., Any]) -> Annotation:
    if written is Parameter.empty:
        return _ANYTHING
    try:
        return Annotation(evaluate(written, function))
    except Exception:  # No annotation may stop a call that carries only plain data.
        return _ANYTHING


class TypedSignature:
    """Without a function, as in a Client, it carries plain data alone."""

    def __init__(
        self, job: str, function: Callable[..., Any] | None = None, parameters: Parameters | None = None
    ) -> None:
        """With no `parameters`, a decorator may supply some arguments, so positions say nothing."""
        self._job = job
        self.function = function
        self._parameters = parameters
        self.names = [name for name, kind, _ in parameters or () if kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self._annotations = None if function else _UNANNOTATED
        self._fitting_count = -1

    def pack_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """Raises UnsupportedValue."""
        if (annotations := self._read()).name_classes:
            args = tuple(
                annotations.at(index).prepare(value, argument_title(index, self.names))
                for index, value in enumerate(args)
            )
            kwargs = {k: annotations.at(k).prepare(value, argument_title(k)) for k, value in kwargs.items()}
        return pack_call(args, kwargs, self.names)

    def check_shape(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Raises InvalidArguments."""
        if kwargs or len(args) != self._fitting_count:
            check_call(self._job, self._parameters, (len(args), tuple(kwargs)))
            if not kwargs:
                self._fitting_count = len(args)

    def unpack_call(self, call: bytes) -> Call:
        """Raises InvalidArguments if the call does not fit, and whatever else a class's own code raises."""
        found: list[Instance] = []
        try:
            args, kwargs = unpack_call(call, found)
        except ValueError as error:
            raise InvalidArguments(f"{self._job}: {error}") from None
        self.check_shape(args, kwargs)
        if not ((annotations := self._read()).name_classes or found):
            return args, kwargs

        def rebuild(place: int | str, value: Any) -> Any:
            return annotations.at(place).rebuild(value, argument_title(place, self.names))

        try:
            return [rebuild(*each) for each in enumerate(args)], {k: rebuild(k, v) for k, v in kwargs.items()}
        except Misfit as error:
            raise InvalidArguments(f"{self._job}: {error}") from error.__cause__

    def pack_result(self, result: Any) -> bytes:
        """Raises UnsupportedValue."""
        annotation = self._read().result
        if annotation.names_classes:
            result = annotation.prepare(result, _RESULT, is_argument=False)
        return pack(result, _RESULT)

    def unpack_result(self, packed: bytes) -> Any:
        """Raises Misfit."""
        if self.function is None:
            return unpack(packed)
        found: list[Instance] = []
        result = unpack(packed, found)
        return self._read().result.rebuild(result, _RESULT) if found else result

    def _read(self) -> _Annotations:
        """This waits for the first use, as an annotation may name a class that is defined after the job."""
        annotations = self._annotations
        if annotations is None or (self.function and annotations.registrations != len(registrations)):
            annotations = self._annotations = _Annotations(self.function, self._parameters is not None)
        return annotations


_UNANNOTATED = _Annotations(None, knows_positions=False)
