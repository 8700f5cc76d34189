"""A Dask cluster as the executor of a check.

Our objects travel as bytes, which only a running task unpacks. The scheduler therefore needs no duacompiler,
and a worker without it fails its task, where it would otherwise drop the message that carries the task.
"""

import pickle
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import lru_cache, partial
from typing import Any

from duacompiler.ir_schemas.errors import DuacError

_WORKER_SECONDS = 60

# All tasks of a check bring the same model, which a worker then unpacks once.
unpack = lru_cache(maxsize=8)(pickle.loads)


class DaskExecutor(Executor):
    """Its workers need duacompiler installed. A lost worker's tasks run again elsewhere."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise DuacError("--scheduler needs Dask; install duacompiler with its `dask` extra") from error
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DuacError(f"cannot reach the Dask scheduler at {address}: {error}") from error
        self._address, self._handle = address, distributed.Future
        self._executor = self._client.get_executor(pure=False)

    def share(self, value: object) -> object:
        """A handle to pass to tasks in place of `value`, which then travels once to each worker."""
        # Scattered data would be lost with the workers that hold it. A task's result can be made again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask advises scattering.
            handle = self._client.submit(bytes, pickle.dumps(value), pure=False)
        try:
            # Only now, since an adaptive cluster starts workers once it has a task.
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise DuacError(
                f"the Dask scheduler at {self._address} has had no worker for {_WORKER_SECONDS} s; start one"
            ) from error
        return handle

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        def call(*packed: bytes) -> Any:  # A local function travels whole, not as a name in our package.
            from duacompiler.checking import cluster

            function, *values = (cluster.unpack(bytes(item)) for item in packed)
            return function(*values)

        items = (partial(fn, **kwargs), *args)
        packed = (item if isinstance(item, self._handle) else pickle.dumps(item) for item in items)
        future: Future[Any] = self._executor.submit(call, *packed)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait=False)
        self._client.close()
