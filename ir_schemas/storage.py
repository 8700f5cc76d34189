"""The saved IR file: a zip archive with `model.json` and one `.npy` member per array."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import ml_dtypes
import numpy as np
from pydantic import ValidationError

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.errors import DuacError, first_problem
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.verifier import verify

FORMAT_VERSION = 2
_DOCUMENT = "model.json"


class SavedModel(Record):
    """The contents of `model.json`."""

    format: Literal["duac-ir"] = "duac-ir"
    version: int = FORMAT_VERSION
    model: Model


def json_schema() -> dict[str, Any]:
    return SavedModel.model_json_schema()


def _add(archive: zipfile.ZipFile, member: str, array: Array) -> None:
    with archive.open(zipfile.ZipInfo(member), "w", force_zip64=True) as stream:
        np.lib.format.write_array(stream, array, allow_pickle=False)


def write_arrays(arrays: Iterable[tuple[str, Array]], stream: IO[bytes]) -> None:
    """An .npz file. `numpy.savez` takes names as keywords, so it cannot store an output named "file"."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays:
            _add(archive, f"{name}.npy", array)


class _Arrays:
    """Resolves the document's array references against the archive."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.members: dict[int, str] = {}
        self.arrays: dict[str, Array] = {}

    def store(self, array: Array) -> dict[str, str]:
        if id(array) not in self.members:
            self.members[id(array)] = member = f"arrays/{len(self.members)}.npy"
            # The .npy format knows no narrow floats, so those go in as their bits.
            bits = array.view(f"u{array.itemsize}") if hasattr(ml_dtypes, array.dtype.name) else array
            _add(self.archive, member, bits)
        return {"array": self.members[id(array)], "dtype": array.dtype.name}

    def fetch(self, reference: dict[str, str]) -> Array:
        if (member := reference["array"]) not in self.arrays:
            with self.archive.open(member) as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            narrow = getattr(ml_dtypes, reference["dtype"], None)
            self.arrays[member] = array if narrow is None else array.view(narrow)
        return self.arrays[member]


def write_ir(model: Model, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        document = SavedModel(model=model).model_dump_json(context=_Arrays(archive), indent=1)
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)


def is_saved_ir(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


def _migrate(network: dict[str, Any]) -> None:
    """Version 1 held a redundancy's fields in the filters themselves."""
    for node in network["nodes"]:
        for inner in (*node.get("graphs", {}).values(), *filter(None, [node.get("body")])):
            _migrate(inner)
        if filters := node.get("filters"):
            own = {key: filters.pop(key) for key in ("copies", "scale") if key in filters}
            merge, rate = filters.pop("merge", "mean"), filters.pop("input_rate", None)
            filters["redundancy"] = own | (
                {"kind": merge} if rate is None else {"kind": "gated", "input_rate": rate}
            )


def parse_ir(text: str | bytes, arrays: object) -> Model:
    """The model of a document, whose references `arrays.fetch` resolves."""
    document = json.loads(text)
    if document["version"] == 1:
        _migrate(document["model"]["network"])
    elif document["version"] != FORMAT_VERSION:
        raise ValueError(
            f"it has version {document['version']}, and this release reads 1 to {FORMAT_VERSION}"
        )
    model = SavedModel.model_validate(document, context=arrays).model
    verify(model)
    return model


@contextmanager
def reading(complaint: str) -> Iterator[None]:
    """Reports whatever goes wrong after the `complaint`."""
    try:
        yield
    except ValidationError as error:
        raise DuacError(f"{complaint}: {first_problem(error)}") from error
    except Exception as error:  # Damaged archives raise a dozen unrelated types.
        raise DuacError(f"{complaint}: {error}") from error


def read_ir(path: Path) -> Model:
    with reading(f"{path} is not a valid saved IR file"), zipfile.ZipFile(path) as archive:
        return parse_ir(archive.read(_DOCUMENT), _Arrays(archive))
