"""What every IR type is made of: frozen records and NumPy arrays."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
    WithJsonSchema,
)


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


class Record(BaseModel):
    """An immutable value."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether an array of `shape` stretches to exactly `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
