"""Networks and their nodes: layers that pass through, edges that can fail, and ensembles of copies."""

import json
import math
from typing import Annotated, Literal, Self

import ml_dtypes
import numpy as np
from pydantic import Field, PositiveInt, StrictInt, field_validator, model_validator

from duacompiler.ir_schemas.base import Array, Node, Record, broadcasts
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.polynomial import Polynomial

# An attribute's type is its ONNX type, so 1.0 must never be read back as 1.
Attribute = StrictInt | float | str | tuple[StrictInt, ...] | tuple[float, ...] | tuple[str, ...] | Array
FIXED_INPUTS_KEY = "duac.fixed_inputs"
EdgeMap = Literal["dense", "left", "conv", "conv-transpose", "embedding", "operand"]


class Port(Record):
    """An input or output. `container` is the ONNX type, as text, of one that is not a tensor."""

    name: str
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None
    container: str | None = None

    @field_validator("dtype")
    @classmethod
    def _check(cls, dtype: str | None) -> str | None:
        if dtype not in (None, "object", *np.sctypeDict) and not hasattr(ml_dtypes, str(dtype)):
            raise ValueError(f"{dtype!r} is no element type")
        return dtype

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.startswith("float")


class Layer(Node):
    """Any reliable operator. `holds_weights` marks one with weights that cannot be filtered."""

    kind: Literal["layer"] = "layer"
    op: str
    domain: str = ""
    attributes: dict[str, Attribute] = Field(default_factory=dict)
    graphs: dict[str, "Network"] = Field(default_factory=dict)
    holds_weights: bool = False


class Wiring(Record):
    """Turns a dense edge into `vertices` copies of its layer, each the mean over `sources` copies below.

    The vertices of a `tree` have sources of their own; the others all read the same ones. Copies lie side
    by side on the last axis of a value. The filters' grid gains two leading axes, vertex and source.
    """

    vertices: PositiveInt
    sources: PositiveInt
    tree: bool = False


class Edge(Node):
    """A weighted linear map: `map(x - center, weight ⊙ filters) + map(center, weight) + bias`.

    `dense` is `x @ W` and `left` is `W @ x`. An `operand` has no input: it hands its filtered weight to
    the layer that uses it, such as an LSTM. `unit_axes` are the weight's axes over the input units.
    """

    kind: Literal["edge"] = "edge"
    op: str
    map: EdgeMap
    attributes: dict[str, Attribute] = Field(default_factory=dict)
    weight: Array
    unit_axes: tuple[int, ...]
    bias: Array | None = None
    center: Array | None = None
    wiring: Wiring | None = None
    filters: FilterBlocks | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.inputs) != (self.map != "operand") or len(self.outputs) != 1:
            raise ValueError("an edge has one output, and one input unless it is an operand")
        if self.weight.dtype.kind != "f" or not self.weight.size:
            raise ValueError("an edge's weight must be a float array that is not empty")
        if not self.unit_axes or not all(0 <= axis < self.weight.ndim for axis in self.unit_axes):
            raise ValueError("unit_axes must name axes of the weight")
        if self.is_conv and (self.weight.ndim < 3 or self.groups < 1):
            raise ValueError("a convolution needs a kernel and at least one group")
        if self.wiring and not (self.is_matrix and self.center is None):
            raise ValueError("only a dense matrix without centering can be wired as a tree or in layers")
        for label, vector in (("bias", self.bias), ("center", self.center)):
            if vector is not None and not (
                (self.is_matrix or self.is_conv)
                and vector.shape == (self.units_out if label == "bias" else self.units_in,)
            ):
                raise ValueError(f"the {label} must have one value per unit of a dense layer or convolution")
        if self.filters is not None:
            blocks = self.filters.shape if self.filters.index is None else self.filters.index.shape
            if len(blocks) != len(self.grid) or not broadcasts(blocks, self.grid):
                raise ValueError(f"blocks of shape {blocks} do not partition weights of shape {self.grid}")
            self.filters.redundancy.check_edge(self)
        return self

    @property
    def is_matrix(self) -> bool:
        return self.map == "dense" and self.weight.ndim == 2

    @property
    def is_conv(self) -> bool:
        return self.map in ("conv", "conv-transpose")

    @property
    def transposed(self) -> bool:
        """Whether a matrix is stored transposed, as Gemm allows."""
        flipped = {"dense": (1,), "left": (0,)}.get(self.map)
        return self.weight.ndim == 2 and self.unit_axes == flipped

    @property
    def groups(self) -> int:
        groups = self.attributes.get("group", 1)
        return groups if isinstance(groups, int) else 1

    @property
    def units_in(self) -> int:
        units = math.prod(self.weight.shape[axis] for axis in self.unit_axes)
        return units * self.groups if self.map == "conv" else units

    @property
    def units_out(self) -> int:
        """Output units of a matrix or a convolution."""
        if self.map == "conv-transpose":
            return int(self.weight.shape[1]) * self.groups
        return int(self.weight.shape[1 - self.unit_axes[0]])

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of all weights of the edge, with the two axes of its wiring."""
        lead = (self.wiring.vertices, self.wiring.sources) if self.wiring else ()
        return (*lead, *self.weight.shape)

    @property
    def filter_blocks(self) -> FilterBlocks:
        """The filters of an edge that is known to have some."""
        assert self.filters is not None
        return self.filters

    @property
    def droppable(self) -> bool:
        return self.filters is not None and not self.filters.reliable

    @property
    def has_border(self) -> bool:
        """Whether some outputs of a convolution are reached by fewer taps than others."""
        same = str(self.attributes.get("auto_pad", "")).startswith("SAME")
        return self.map == "conv-transpose" or same or bool(np.any(self.attributes.get("pads", 0)))

    def centered_bias(self) -> Array:
        """The bias plus what the centering takes from each output unit, away from borders."""
        assert self.center is not None
        taken = self.weight * self.center.astype(np.float64)[self.input_units()]
        axes = tuple(range(1, self.weight.ndim)) if self.is_conv else self.unit_axes
        return np.asarray(taken.sum(axis=axes) + (0 if self.bias is None else self.bias))

    def input_units(self) -> Array:
        """The number of the input unit that each weight reads, shaped to broadcast against the weight."""
        shape = [size if axis in self.unit_axes else 1 for axis, size in enumerate(self.weight.shape)]
        units = np.arange(math.prod(shape)).reshape(shape)
        if self.map != "conv" or self.groups == 1:
            return units
        group = np.arange(self.units_out) // (self.units_out // self.groups)
        return np.asarray(units + units.size * group.reshape(-1, *[1] * (units.ndim - 1)))


class Ensemble(Node):
    """`Σ_t coefficients[t] · (mean of counts[t] independent copies of the body)`, output by output.

    The body reads values of the networks around it by name. Term `t` keeps only the blocks that
    `masks[identity][t]` flags; the other blocks of that identity are absent, and have no filters.
    """

    kind: Literal["ensemble"] = "ensemble"
    inputs: tuple[str, ...] = ()
    body: "Network"
    coefficients: Array
    counts: Array
    masks: dict[str, Array] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        terms = self.coefficients.size
        if not terms or self.coefficients.shape != (terms,) or not np.all(np.isfinite(self.coefficients)):
            raise ValueError("an ensemble needs a finite coefficient for each term, and at least one term")
        if self.counts.shape != (terms,) or self.counts.dtype != np.int64 or self.counts.min() < 1:
            raise ValueError("an ensemble needs a positive int64 count for each term")
        if any(mask.dtype != bool or mask.ndim != 2 or len(mask) != terms for mask in self.masks.values()):
            raise ValueError("a mask needs a row of flags for each term")
        if len(self.outputs) != len(self.body.outputs) or not all(p.is_float for p in self.body.outputs):
            raise ValueError("an ensemble sums each output of its body, so all must be floats")
        return self


AnyNode = Annotated[Layer | Edge | Ensemble | Polynomial, Field(discriminator="kind")]


class Network(Record):
    """Nodes in the order in which they run. A value's name is unique among all nested networks."""

    name: str = "network"
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...]
    nodes: tuple[AnyNode, ...]


def fixed_inputs_in(metadata: dict[str, str]) -> tuple[str, ...]:
    return tuple(json.loads(metadata.get(FIXED_INPUTS_KEY, "[]")))


class Model(Record):
    """A network, the constants that it and its nested networks read, and what its file said of itself.

    An input of the network that is also among the constants is optional, and has that default.
    """

    network: Network
    constants: dict[str, Array] = Field(default_factory=dict)
    opsets: dict[str, int] = Field(default_factory=lambda: {"": 18})
    metadata: dict[str, str] = Field(default_factory=dict)
    header: dict[str, str | int] = Field(default_factory=dict)

    @property
    def fed_inputs(self) -> tuple[Port, ...]:
        """The inputs that have no default."""
        return tuple(port for port in self.network.inputs if port.name not in self.constants)

    @property
    def fixed_inputs(self) -> tuple[str, ...]:
        """The source's inputs with defaults that are no inputs here, as their values went into layers."""
        return fixed_inputs_in(self.metadata)

    def with_nodes(self, nodes: "list[AnyNode] | tuple[AnyNode, ...]") -> "Model":
        return self.replace(network=self.network.replace(nodes=tuple(nodes)))
