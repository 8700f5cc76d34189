"""The errors that users see."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class DuacError(ValueError):
    """Bad usage or input. The message names the cause and the remedy."""


class TooLargeError(DuacError):
    """A request beyond a stated size limit."""


class ExportLimitError(TooLargeError):
    """A network too large to export. `advice` speaks of passes, and `options` is the same for a compile."""

    def __init__(self, cause: str, advice: str, options: str) -> None:
        super().__init__(cause, advice, options)
        self.cause, self.advice, self.options = cause, advice, options

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice}"


class FieldError(DuacError):
    """A record or a pass was given a field that it cannot take."""


def unexpected(error: Exception) -> str:
    """An error that nothing foresaw, in one line."""
    return f"unexpected {type(error).__name__}: {' '.join(str(error).split()):.300}"


def first_problem(error: "ValidationError") -> str:
    """A validation error in one line."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message


class ContractError(Exception):
    """The contract was not met. `report` says what would pass."""

    def __init__(self, summary: str, report: Any = None) -> None:
        super().__init__(summary)
        self.report = report
