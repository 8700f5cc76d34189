"""Writing results so that a failure or an interrupt leaves every existing file as it was."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from duacompiler.ir_schemas.errors import DuacError


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None] = ()) -> None:
    """Refuses, before any work is done, targets that cannot be written or that would destroy an input."""
    inputs = [source for source in sources if source and source.exists()]
    seen: set[Path] = set()
    for target in filter(None, targets):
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


class Staging:
    """Files that are written beside their targets, and take their places only when all are complete."""

    def __init__(self) -> None:
        self.moves: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        target = target.resolve()
        draft = target.with_name(f".duac-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as stream:
                self.moves.append((draft, target))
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
    staging = Staging()
    try:
        yield staging
        for draft, target in staging.moves:
            draft.replace(target)
    finally:
        for draft, _ in staging.moves:
            draft.unlink(missing_ok=True)
