"""How an option is declared, once for both the command line and the Python API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, overload

from duacompiler.ir_schemas.errors import DuacError

T = TypeVar("T")


@dataclass
class Option(Generic[T]):
    """`parse` takes what a user typed or passed, and raises ValueError with what it expected.

    `cli` holds further arguments for argparse, or is None for an option of the API alone.
    """

    default: T
    parse: Callable[[Any], T]
    metavar: str | tuple[str, ...] | None
    help: str
    cli: Mapping[str, Any] | None = field(default_factory=dict)
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, options: None, owner: type) -> Self: ...
    @overload
    def __get__(self, options: "Options", owner: type) -> T: ...
    def __get__(self, options: "Options | None", owner: type) -> "Self | T":
        return self if options is None else options.given.get(self.name, self.default)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options:
    """A command's options. `given` holds those that the user set; None counts as not set."""

    def __init__(self, **values: Any) -> None:
        declared = self.declared()
        self.given: dict[str, Any] = {}
        for name, value in values.items():
            if name not in declared:
                raise DuacError(f"there is no option {name!r}; the options are {', '.join(declared)}")
            if value is not None and value is not False:
                try:
                    self.given[name] = declared[name].parse(value)
                except (ValueError, TypeError, OverflowError) as error:
                    spelling = name if declared[name].cli is None else flag(name)
                    raise DuacError(f"{spelling}: {error}") from error
        self.check()

    @classmethod
    def declared(cls) -> dict[str, Option[Any]]:
        found = (item for base in cls.__mro__ for item in vars(base).items())
        return {name: option for name, option in found if isinstance(option, Option)}

    def check(self) -> None:
        """Refuses options that cannot take effect together."""


def switch(help: str) -> Option[bool]:
    return Option(False, bool, None, help, {"action": "store_true"})


def choice(choices: tuple[T, ...], help: str) -> Option[T]:
    """One of `choices`, the first by default."""

    def parse(value: Any) -> T:
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(map(str, choices))}, not {value!r}")
        return choices[choices.index(value)]

    return Option(choices[0], parse, "|".join(map(str, choices)), f"{help} (default {choices[0]})")


REPEATED = {"action": "append"}
