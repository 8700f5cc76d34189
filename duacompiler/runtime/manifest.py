"""What an exported file says about where its filters come from."""

from typing import Literal, TypeVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, ValidationError

from duacompiler.ir_schemas.base import Record
from duacompiler.ir_schemas.errors import DuacError, first_problem
from duacompiler.ir_schemas.faults import FaultModel, Independent, Multipliers
from duacompiler.ir_schemas.redundancy import Stream
from duacompiler.runtime.onnx_file import OnnxFile

MANIFEST_KEY = "duac.export"
FilterMode = Literal["random", "seeded", "inputs", "mean"]
Stored = TypeVar("Stored", bound=Record)


class FilterInput(Record):
    """An input of an explicit export. Its filters drop at `drop_rate`, or follow a table of `outcomes`.

    Both are absent where its filters are dependent, or have a law per block.
    """

    name: str
    identity: str
    size: PositiveInt
    drop_rate: float | None
    outcomes: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @classmethod
    def of(cls, name: str, identity: str, stream: Stream) -> "FilterInput":
        law = stream.law
        values, chances = (tuple(part.ravel().tolist()) for part in law.outcomes())
        rate = law.rate if law.uniform and law.only_drops else None
        outcomes = (values, chances) if law.uniform and rate is None else None
        return cls(name=name, identity=identity, size=stream.size, drop_rate=rate, outcomes=outcomes)

    @property
    def law(self) -> FaultModel | None:
        if self.outcomes:
            return Multipliers(values=np.array(self.outcomes[0]), chances=np.array(self.outcomes[1]))
        return None if self.drop_rate is None else Independent(drop_rate=self.drop_rate)


class Manifest(Record):
    """`seed` names the seed input, or the output of the one random node. `listing` is the printed IR.

    `row_bytes` is what one example takes in the widest level of a tree, or of layers of copies.
    """

    version: Literal[1] = 1
    filters: FilterMode
    seed: str | None = None
    filter_inputs: tuple[FilterInput, ...] = ()
    edges: int
    filter_count: int
    row_bytes: NonNegativeInt = 0
    listing: tuple[str, ...] = ()


def read_metadata(file: OnnxFile, key: str, schema: type[Stored]) -> Stored | None:
    if (text := file.metadata.get(key)) is None:
        return None
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        raise DuacError(
            f"the {key!r} record of {file.path} is damaged or from a newer release: {first_problem(error)}"
        ) from error


def compiled_manifest(file: OnnxFile) -> Manifest | None:
    """The manifest of a file that has filters. An export without any is as good a source as another."""
    manifest = read_metadata(file, MANIFEST_KEY, Manifest)
    return manifest if manifest and manifest.edges else None


def manifest_of(file: OnnxFile) -> Manifest:
    if (manifest := read_metadata(file, MANIFEST_KEY, Manifest)) is None:
        raise DuacError(f"{file.path} was not compiled by duac; give the file that `duac compile` wrote")
    return manifest
