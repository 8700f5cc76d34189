"""What an exported file says about where its filters come from."""

from typing import Literal, TypeVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, ValidationError

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.errors import DuacError, first_problem
from duacompiler.ir_schemas.faults import Independent, draw_outcomes
from duacompiler.ir_schemas.redundancy import Stream
from duacompiler.runtime.onnx_file import OnnxFile

MANIFEST_KEY = "duac.export"
FilterMode = Literal["random", "seeded", "inputs", "mean"]
Stored = TypeVar("Stored", bound=Record)


class FilterInput(Record):
    """An input of an explicit export. Its filters drop at `drop_rate`, or follow a table of `outcomes`.

    Its numbers are `normal` where they stand for noise. None of the three is given where its filters are
    dependent, or have a law per block.
    """

    name: str
    identity: str
    size: PositiveInt
    drop_rate: float | None
    outcomes: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    normal: bool = False

    @classmethod
    def of(cls, name: str, identity: str, stream: Stream) -> "FilterInput":
        entry, law = cls(name=name, identity=identity, size=stream.size, drop_rate=None), stream.law
        if law is None or not law.uniform:
            return entry.replace(normal=law is None)
        if law.only_drops:
            return entry.replace(drop_rate=law.rate)
        return entry.replace(outcomes=tuple(tuple(part.tolist()) for part in law.outcomes()))

    @property
    def drawable(self) -> bool:
        return self.normal or self.outcomes is not None or self.drop_rate is not None

    def draw(self, rng: np.random.Generator) -> Array:
        if self.outcomes:
            return draw_outcomes(np.array(self.outcomes[0]), np.array(self.outcomes[1]), rng, self.size)
        if self.drop_rate is not None:
            return Independent(drop_rate=self.drop_rate).draw(rng, self.size)
        return rng.standard_normal(self.size, np.float32)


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
