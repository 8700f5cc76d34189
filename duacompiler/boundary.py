"""What every public function passes through: no NumPy warning gets out, and errors are `DuacError`."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from numbers import Integral, Real
from threading import Lock
from types import GeneratorType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, cast, get_args, get_origin

import numpy as np
from pydantic import ValidationError

from duacompiler.ir_schemas.errors import ContractError, DuacError, first_problem, unexpected

P = ParamSpec("P")
T = TypeVar("T")


class _SharedFilters:
    """Warning filters belong to the process, so the first thread in sets them and the last restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._saved = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._saved.enter_context(warnings.catch_warnings())
                for category in (RuntimeWarning, UserWarning):
                    warnings.filterwarnings("ignore", category=category, module=r"(numpy|duacompiler)\b")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._saved.close()


_filters = _SharedFilters()


@contextmanager
def quiet() -> Iterator[None]:
    """Silences NumPy in this thread. Our checks look at infinities and NaN themselves."""
    with _filters, np.errstate(all="ignore"):
        yield


def guarded(function: Callable[P, T]) -> Callable[P, T]:
    """`function` as users call it. Whatever is not ours to report becomes the cause of a `DuacError`."""

    @contextmanager
    def translating(args: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[None]:
        try:
            yield
        except (DuacError, ContractError, MemoryError, BrokenPipeError):
            raise
        except OSError as error:
            raise DuacError(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from error
        except Exception as error:
            problem = first_problem(error) if isinstance(error, ValidationError) else unexpected(error)
            raise DuacError(_misuse(function, args, keywords) or problem) from error

    def lazily(items: Iterator[Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Any]:
        with translating(args, keywords):
            yield from items

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        with translating(args, keywords), quiet():
            result = function(*args, **keywords)
        return cast(T, lazily(result, args, keywords)) if isinstance(result, GeneratorType) else result

    return call


def _misuse(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> str | None:
    """The argument that explains a failure, if one does not fit the signature."""
    signature, title = inspect.signature(function), function.__qualname__
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        return f"{title}: {error}"
    for name, value in given.items():
        hint = signature.parameters[name].annotation
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        kinds = [get_origin(member) or member for member in members]
        if all(isinstance(kind, type) and kind not in (Any, inspect.Parameter.empty) for kind in kinds):
            widened: dict[type, type] = {int: Integral, float: Real}
            if not isinstance(value, tuple(widened.get(kind, kind) for kind in kinds)):
                expected = " or ".join(dict.fromkeys(kind.__name__ for kind in kinds))
                return f"{title}: expected {name} to be {expected}, not {type(value).__name__}"
    return None
