"""How options are declared, and how a function takes a model's options as its own parameters."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, Self, dataclass_transform

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .errors import UsageError

PathOrUrl = str | os.PathLike[str]

WITHOUT_A_FLAG = ("inputs", "run", "runs", "document_id")
"""The command line takes these options by position."""
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _percent_as_share(value: Any) -> Any:
    if isinstance(value, str) and value.endswith("%"):
        with suppress(ValueError):  # pydantic then refuses it, like any other text that is no number
            return float(value[:-1]) / 100
    return value


def _explain(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in words that say what was given and what is allowed."""
    kind, given, context = problem["type"], problem["input"], problem.get("ctx", {})
    for bound, words in BOUNDS.items():
        if bound in context:
            return f"it should be {words} {context[bound]:,.10g}, not {given}"
    if kind in ("int_parsing", "int_from_float"):
        return f"{given!r} is not a whole number"
    if kind == "float_parsing":
        return f"{given!r} is not a number"
    if kind == "string_type":
        return f"it should be a string, not {given!r:.80}"
    if kind == "tuple_type":
        return f"it should be a list, not {given!r:.80}"
    if kind in ("missing", "too_short"):
        return "a value is missing"
    return str(problem["msg"]).removeprefix("Value error, ").replace("Input should", "it should")


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    class Converted[Given, Held]:
        """Tells a type checker that an option is given as one type and held as another."""

        def __get__(self, options: object, owner: object) -> Held: ...
        def __set__(self, options: object, value: Given) -> None: ...

    Location = Converted[PathOrUrl, str]
    OptionalLocation = Converted[PathOrUrl | None, str | None]
    Locations = Converted[PathOrUrl | Sequence[PathOrUrl], tuple[str, ...]]
    Names = Converted[str | Sequence[str], tuple[str, ...]]
else:
    ModelMetaclass = type(BaseModel)
    Location = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
    OptionalLocation = Annotated[str | None, BeforeValidator(_path_as_text)]
    Locations = Annotated[tuple[Location, ...], BeforeValidator(_one_or_many)]
    Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]

Share = Annotated[float, BeforeValidator(_percent_as_share)]
OptionalShare = Annotated[float | None, BeforeValidator(_percent_as_share)]


def option(metavar: str, help: str, *, default: Any = ..., kw_only: bool = True, **limits: Any) -> Any:
    """A field of an options model. `limits` are pydantic's, such as `ge=1`."""
    return Field(default, title=metavar, description=help, kw_only=kw_only, **limits)


@dataclass_transform(kw_only_default=True, field_specifiers=(option,))
class _OptionsMetaclass(ModelMetaclass):
    """Tells a type checker that `option` declares a field."""


class Options(BaseModel, metaclass=_OptionsMetaclass):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, *positional: Any, **named: Any) -> Self:
        """The options, or a `UsageError` that names the flag at fault."""
        given = cls.signature().bind_partial(*positional).arguments
        try:
            return cls(**given, **named)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            if name not in cls.model_fields:
                near = "".join(f"; did you mean {one}?" for one in get_close_matches(name, cls.model_fields, 1))
                raise UsageError(f"{name}: there is no such option{near}") from None
            message = _explain(problem)
            if cls.model_fields[name].title == "SHARE" and problem["type"].startswith("less_than"):
                message += "; write a percentage with its sign, as in 10%"
            label = name if name in WITHOUT_A_FLAG else f"--{name.replace('_', '-')}"
            raise UsageError(f"{label}: {message}") from None

    @classmethod
    def signature(cls) -> inspect.Signature:
        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY if field.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=inspect.Parameter.empty if field.is_required() else field.default,
                annotation=field.annotation,
            )
            for name, field in cls.model_fields.items()
        ]
        return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    def only[Model: Options](self, base: type[Model]) -> Model:
        """Those of these options that a base model declares."""
        return base(**self.model_dump(include=set(base.model_fields)))


def takes[**P, Model: Options, Result](
    model: Callable[P, Model],
) -> Callable[[Callable[[Model], Result]], Callable[P, Result]]:
    """Turn a function of one options model into a function of that model's options."""
    return _lend_parameters(model)


def method_takes[**P, Model: Options, Instance, Result](
    model: Callable[P, Model],
) -> Callable[[Callable[[Instance, Model], Result]], Callable[Concatenate[Instance, P], Result]]:
    """As `takes`, for a method."""
    return _lend_parameters(model)


def _lend_parameters(model: Any) -> Callable[[Any], Any]:
    def lend(function: Any) -> Any:
        signature = inspect.signature(function)
        own = list(signature.parameters.values())[:-1]  # `self`, if it is a method

        @wraps(function)
        def call(*positional: Any, **named: Any) -> Any:
            return function(*positional[: len(own)], model.checked(*positional[len(own) :], **named))

        # Notebooks and help() read these two at run time.
        lent = model.signature().parameters
        call.__signature__ = signature.replace(parameters=[*own, *lent.values()])  # type: ignore[attr-defined]
        described = (f"\n    {name}: {model.model_fields[name].description}" for name in lent)
        call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{''.join(described)}"
        return call

    return lend
