"""Writing results so that a failure or an interrupt leaves every existing file as it was."""

import os
import secrets
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from duacompiler.ir_schemas.errors import DuacError

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None] = ()) -> None:
    """Refuses, before any work is done, targets that cannot be written or that would destroy an input."""
    inputs = [source for source in sources if source and source.exists()]
    seen: set[Path] = set()
    for target in filter(None, targets):
        _check_name(target)
        if target.is_dir():
            raise DuacError(f"{target} is a folder; name a file in it")
        if not target.resolve().parent.is_dir():
            raise DuacError(f"the folder of {target} does not exist; create it first")
        if target.exists() and not target.is_file():
            raise DuacError(f"{target} is not a regular file; choose another name")
        if target.exists() and any(target.samefile(source) for source in inputs):
            raise DuacError(
                f"{target} is an input of this command and is never overwritten; rename the output"
            )
        if target.resolve() in seen:
            raise DuacError(f"{target} is named for two different results; give each its own file")
        seen.add(target.resolve())


def _check_name(target: Path) -> None:
    try:
        str(target).encode()  # Models and reports hold the names of the files that go with them.
        with suppress(FileNotFoundError, NotADirectoryError):
            target.stat()
    except ValueError as error:
        raise DuacError(f"the name {str(target)!a} is not UTF-8 text; choose another") from error
    except OSError as error:
        raise DuacError(f"cannot write {target}: {error.strerror}; choose another name") from error


class Staging:
    """Files that are written beside their targets, and take their places only when all are complete."""

    def __init__(self) -> None:
        self.moves: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        target = target.resolve()
        draft = target.with_name(f".duac-{secrets.token_hex(8)}.tmp")
        self.moves.append((draft, target))
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise DuacError(f"cannot write {target}: {error.strerror or error}") from error

    def write(self, target: Path, content: bytes) -> None:
        with self.open(target) as stream:
            stream.write(content)


@contextmanager
def staged() -> Iterator[Staging]:
    """A signal that would kill the process first lets the drafts be removed, or all be moved into place."""
    staging, writing = Staging(), True
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if writing and len(received) == 1:
            raise SystemExit(128 + number)

    in_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in _STOPS if in_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, stop)
        yield staging
        writing = False
        for draft, target in staging.moves:
            draft.replace(target)
    finally:
        writing = False
        for draft, _ in staging.moves:
            with suppress(OSError):  # It was moved, or could not be created.
                draft.unlink()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
