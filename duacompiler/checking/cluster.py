"""A Dask cluster as the executor of a check."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from duacompiler.ir_schemas.errors import DuacError


def _identity(value: object) -> object:
    return value


class DaskExecutor(Executor):
    """Its workers need duacompiler installed. A lost worker's tasks run again elsewhere."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise DuacError("--scheduler needs Dask; install duacompiler with its `dask` extra") from error
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DuacError(f"cannot reach the Dask scheduler at {address}: {error}") from error
        self._executor = self._client.get_executor(pure=False)

    def share(self, value: object) -> object:
        """A handle to pass to tasks in place of `value`, which then travels once to each worker."""
        # Scattered data would be lost with the workers that hold it. A task's result can be made again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask advises scattering.
            return self._client.submit(_identity, value, pure=False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        future: Future[Any] = self._executor.submit(fn, *args, **kwargs)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait=False)
        self._client.close()
