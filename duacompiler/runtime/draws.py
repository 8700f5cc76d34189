"""A compiled file, ready to be run under any number of independent, repeatable draws."""

from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.manifest import FilterInput, manifest_of
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.surgery import with_noise_input


@dataclass(frozen=True)
class Steerable:
    """`file` is the exported graph, with an input in place of its random node if it had one."""

    file: OnnxFile
    seed: Port | None
    filter_inputs: tuple[FilterInput, ...]

    @classmethod
    def of(cls, file: OnnxFile) -> "Steerable":
        manifest = manifest_of(file)
        if not all(entry.drawable for entry in manifest.filter_inputs):
            raise DuacError("the filter inputs of this model have custom laws, so feed them yourself")
        seed = Port(name=manifest.seed, dtype="int32", shape=(2,)) if manifest.seed else None
        if seed and manifest.filters == "random":
            file, seed = with_noise_input(file, seed.name)
        return cls(file, seed, manifest.filter_inputs)

    @property
    def filter_names(self) -> set[str]:
        return {entry.name for entry in (*self.filter_inputs, self.seed) if entry}

    def draw(self, rng: np.random.Generator) -> dict[str, Array]:
        """The feeds that select one draw."""
        feeds = {entry.name: entry.draw(rng) for entry in self.filter_inputs}
        if self.seed and self.seed.dtype == "int32":
            feeds[self.seed.name] = rng.integers(-(2**31), 2**31, 2, np.int32)
        elif self.seed:
            uniform = self.seed.dtype == "float32"
            feeds[self.seed.name] = rng.random((2, 2), np.float32) if uniform else rng.random((2, 32)) < 0.5
        return feeds
