"""What every IR type is made of: frozen records and NumPy arrays."""

import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)

from duacompiler.ir_schemas.errors import DuacError, FieldError, first_problem

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

T = TypeVar("T")


def _validate(value: object, info: ValidationInfo) -> NDArray[Any]:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict) and info.context is not None:
        stored: NDArray[Any] = info.context.fetch(value)
        return stored
    raise ValueError("expected a NumPy array")


def _serialize(value: object, info: SerializationInfo) -> object:
    if isinstance(value, np.ndarray) and info.context is not None:
        return info.context.store(value)
    return value


_REFERENCE_SCHEMA = {
    "type": "object",
    "properties": {"array": {"type": "string"}, "dtype": {"type": "string"}},
    "required": ["array", "dtype"],
    "additionalProperties": False,
}

# In a saved file an array is a reference, which the context given to pydantic resolves.
Array = Annotated[
    NDArray[Any], PlainValidator(_validate), PlainSerializer(_serialize), WithJsonSchema(_REFERENCE_SCHEMA)
]


class _Checked(ModelMetaclass):
    """Reports bad fields as ours. An `__init__` could too, but would cost pydantic the context of a file."""

    def __call__(cls, *args: Any, **fields: Any) -> Any:
        if args:
            raise FieldError(f"{cls.__name__} takes its fields by name, as in {cls.__name__}(field=value)")
        try:
            return super().__call__(**fields)
        except ValidationError as error:
            raise FieldError(f"{cls.__name__}: {first_problem(error)}") from error
        except (TypeError, LookupError, AttributeError, ArithmeticError) as error:  # A validator met these.
            raise FieldError(f"{cls.__name__} cannot take these fields: {error}") from error


class Record(BaseModel, metaclass=_Checked):
    """An immutable value. Bad fields raise `FieldError`; only `model_validate` raises pydantic's error."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            super().__setattr__(name, value)
        except ValidationError as error:
            raise DuacError(f"{type(self).__name__} is immutable; use replace({name}=...)") from error

    def __repr__(self) -> str:
        return _BRIEF.repr(self)

    def __str__(self) -> str:
        return repr(self)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


def _empty(value: object) -> bool:
    return isinstance(value, dict | tuple) and not value


class _Brief(reprlib.Repr):
    """Shows an array by its type and shape, and a record by its first fields that are not defaults."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxtuple, self.maxlist, self.maxstring, self.maxother = 3, 4, 4, 60, 80
        self.maxfields = 8

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, np.ndarray):
            return self.repr1(x.tolist(), level) if x.ndim == 0 else f"<{x.dtype} {list(x.shape)}>"
        if isinstance(x, bytes):
            return f"<{len(x):,} bytes>"
        if not isinstance(x, Record):
            return super().repr1(x, level)
        declared = type(x).model_fields
        names = [name for name, value in x if name in declared and value is not declared[name].default]
        names = [name for name in names if not _empty(getattr(x, name))]
        return self.fields(x, names, level)

    def fields(self, x: object, names: list[str], level: int) -> str:
        shown = names[: self.maxfields] if level > 0 else [name for name in names if name == "name"]
        parts = [f"{name}={self.repr1(getattr(x, name), level - 1)}" for name in shown]
        return f"{type(x).__name__}({', '.join(parts + ['...'] * (shown != names))})"


_BRIEF = _Brief()


def prints(*names: str) -> Callable[[type[T]], type[T]]:
    """Makes a class print as these attributes alone, each of them briefly."""

    def decorate(cls: type[T]) -> type[T]:
        cls.__repr__ = lambda self: _BRIEF.fields(self, list(names), 2)  # type: ignore[method-assign]
        return cls

    return decorate


class Node(Record):
    """Reads named values and defines new ones. An empty name is an operand left out."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether an array of `shape` stretches to exactly `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
