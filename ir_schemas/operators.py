"""The table of what we know about each ONNX operator.

Operators of one *family* take the same rules: for the gradient in `sizing/gradients/derivatives.py`, for
bounds in `sizing/proving/intervals.py`, and for finding weights in `importing/weights.py`. So an operator
of a known family needs only a row here. One without a row passes through as the family "other".
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Literal

from duacompiler.ir_schemas.network import Layer

Role = Literal["activation", "arithmetic", "reshape", "move", "pool", "reduction", "other"]
Family = Literal[
    "activation", "rectifier",
    "sum", "difference", "product", "quotient", "sloped", "choice", "arithmetic",
    "reshape", "cast", "move", "join",
    "mean-pool", "max-pool", "total", "mean", "reduction",
    "softmax", "log-softmax", "batch-norm", "layer-norm", "rms-norm", "quantize", "dequantize",
    "matmul", "gemm", "convolution", "einsum", "attention", "recurrent", "linear-model", "encoder",
    "shape", "opaque", "random", "other",
]  # fmt: skip

# A role is what several families have in common, and all that most passes ask about.
_ROLES: dict[Role, tuple[Family, ...]] = {
    # Acts on each element of its first operand alone.
    "activation": ("activation", "rectifier"),
    # Combines broadcast operands element by element.
    "arithmetic": ("sum", "difference", "product", "quotient", "sloped", "choice", "arithmetic"),
    # Keeps the order of its first operand's elements.
    "reshape": ("reshape", "cast"),
    # Copies elements to new places.
    "move": ("move", "join"),
    # Takes a mean or a maximum within each channel.
    "pool": ("mean-pool", "max-pool"),
    # Makes one number of all along some axes.
    "reduction": ("total", "mean", "reduction"),
}
_ROLE_OF = {family: role for role, families in _ROLES.items() for family in families}
_ALL, _FIRST = range(2**31), (0,)
_FLOAT_TYPES = (1, 10, 11)  # ONNX's numbers for float32, float16 and float64
OWN_DOMAINS = ("", "ai.onnx.ml")


@dataclass(frozen=True)
class Operator:
    """A row of the table. Operands are given by their positions."""

    family: Family
    # The operands whose values reach the output, unlike shapes, axes and indices.
    data: Container[int] = _ALL
    # If the other operands only choose among the values of some, or rescale them, these are those.
    picks: Container[int] | None = None
    # The operands that are weights whenever they are constant.
    weights: Container[int] = ()
    # If it looks up entries of its first operand: the attribute that names their axis, and its default.
    entries: tuple[str, int] | None = None
    # It is affine in all data operands together, in each while the others stay, or in the first alone.
    affine: Literal["together", "each", "first", "never"] = "never"
    # An activation's Lipschitz constant, or that as a function of the attribute `alpha`.
    lipschitz: float | Callable[[float], float] | None = None
    alpha: float = 1.0  # The attribute's default
    # Whether an activation never decreases, at least where `alpha` is not negative.
    monotone: bool = False
    # Whether the row also holds in other domains than ONNX's own, which are free to reuse a name.
    any_domain: bool = False

    @property
    def role(self) -> Role:
        return _ROLE_OF.get(self.family, "other")


def _rows(names: str, operator: Operator) -> dict[str, Operator]:
    return dict.fromkeys(names.split(), operator)


OPERATORS: dict[str, Operator] = {
    # Activations
    "Relu": Operator("rectifier", lipschitz=1, monotone=True),
    **_rows("Tanh Softplus Softsign Clip Atan", Operator("activation", lipschitz=1, monotone=True)),
    "Sigmoid": Operator("activation", lipschitz=0.25, monotone=True),
    "Erf": Operator("activation", lipschitz=1.1284, monotone=True),
    "LeakyRelu": Operator("activation", lipschitz=lambda alpha: max(1.0, alpha), alpha=0.01, monotone=True),
    "Elu": Operator("activation", lipschitz=lambda alpha: max(1.0, alpha), monotone=True),
    "HardSigmoid": Operator("activation", lipschitz=lambda alpha: alpha, alpha=0.2, monotone=True),
    **_rows("Abs Sin Cos", Operator("activation", lipschitz=1)),
    "Neg": Operator("activation", affine="together", lipschitz=1),
    "Gelu": Operator("activation", lipschitz=1.13),
    "Mish": Operator("activation", lipschitz=1.09),
    "HardSwish": Operator("activation", lipschitz=1.5),
    **_rows("Selu Celu Swish Exp Log Sqrt Reciprocal ThresholdedRelu", Operator("activation")),
    # Arithmetic
    **_rows("Add Sum", Operator("sum", affine="together")),
    "Sub": Operator("difference", affine="together"),
    "Mul": Operator("product", affine="each"),
    "Div": Operator("quotient", affine="first"),
    "PRelu": Operator("sloped"),
    "Where": Operator("choice", picks=(1, 2)),
    **_rows("Pow Max Min", Operator("arithmetic")),
    # Reshapes, moves and look-ups
    **_rows("Identity Reshape Flatten Squeeze Unsqueeze", Operator("reshape", _FIRST, affine="together")),
    "Cast": Operator("cast", _FIRST, affine="together"),
    **_rows(
        "Transpose Split Expand Tile DepthToSpace SpaceToDepth", Operator("move", _FIRST, affine="together")
    ),
    "Pad": Operator("move", (0, 2), affine="together"),
    "Concat": Operator("join", affine="together"),
    **_rows("Gather Slice", Operator("move", _FIRST, entries=("axis", 0), affine="together")),
    "GatherElements": Operator("other", entries=("axis", 0)),
    "GatherND": Operator("other", entries=("batch_dims", 0)),
    "Compress": Operator("other", picks=_FIRST, entries=("axis", 0)),
    **_rows("ArrayFeatureExtractor GridSample RoiAlign", Operator("other", entries=("axis", -1))),
    **_rows("CastLike SequenceAt Resize Trilu Dropout", Operator("other", picks=_FIRST, any_domain=True)),
    **_rows("Shape Size", Operator("shape", data=())),
    # Pools and reductions
    **_rows("AveragePool GlobalAveragePool", Operator("mean-pool", affine="together")),
    **_rows("MaxPool GlobalMaxPool", Operator("max-pool")),
    "ReduceSum": Operator("total", _FIRST, affine="together"),
    "ReduceMean": Operator("mean", _FIRST, affine="together"),
    **_rows(
        "ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare",
        Operator("reduction", _FIRST),
    ),
    # Normalizations and rounding
    "Softmax": Operator("softmax"),
    "LogSoftmax": Operator("log-softmax"),
    "BatchNormalization": Operator("batch-norm", affine="first"),
    "LayerNormalization": Operator("layer-norm"),
    "RMSNormalization": Operator("rms-norm"),
    "QuantizeLinear": Operator("quantize", picks=_FIRST, any_domain=True),
    "DequantizeLinear": Operator("dequantize", picks=_FIRST, any_domain=True),
    # Layers with weights
    "MatMul": Operator("matmul", weights=(0, 1), affine="each"),
    "Gemm": Operator("gemm", weights=(0, 1)),
    **_rows("Conv ConvTranspose", Operator("convolution", weights=(0, 1))),
    "Einsum": Operator("einsum", weights=_ALL),
    "Attention": Operator("attention", weights=(0, 1, 2)),
    **_rows("LSTM GRU RNN", Operator("recurrent", weights=(1, 2))),
    **_rows("LinearClassifier LinearRegressor", Operator("linear-model")),
    "LabelEncoder": Operator("encoder"),
    # An opaque operator has weights that no filter can reach.
    **_rows(
        "ConvInteger MatMulInteger QLinearConv QLinearMatMul DeformConv SVMClassifier SVMRegressor "
        "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
        Operator("opaque", any_domain=True),
    ),
    **_rows(
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        Operator("random", any_domain=True),
    ),
}
_UNKNOWN = Operator("other")


def members(*families: Family) -> frozenset[str]:
    """The names of the operators in these families."""
    return frozenset(name for name, operator in OPERATORS.items() if operator.family in families)


RANDOM_OPERATORS = members("random")
# The products of an input with a weight, which is usually their second operand.
PRODUCTS = members("matmul", "gemm", "convolution")


def operator_of(layer: Layer) -> Operator:
    operator = OPERATORS.get(layer.op, _UNKNOWN)
    return operator if layer.domain in OWN_DOMAINS or operator.any_domain else _UNKNOWN


def inputs_at(layer: Layer, positions: Container[int]) -> tuple[str, ...]:
    return tuple(name for position, name in enumerate(layer.inputs) if name and position in positions)


def data_inputs(layer: Layer) -> tuple[str, ...]:
    """The operands whose values reach the output, without shapes, axes and indices."""
    return inputs_at(layer, operator_of(layer).data)


def is_affine(layer: Layer, changing: Container[str]) -> bool:
    """Whether the layer is affine in those of its data operands that are `changing`, all together."""
    operator, count = operator_of(layer), sum(name in changing for name in data_inputs(layer))
    if not count:
        return True
    if layer.attributes.get("training_mode") or (operator.family == "cast" and not casts_to_float(layer)):
        return False
    alone = operator.affine == "each" or (operator.affine == "first" and layer.inputs[0] in changing)
    return operator.affine == "together" or (alone and count == 1)


def casts_to_float(layer: Layer) -> bool:
    return operator_of(layer).family == "cast" and layer.attributes["to"] in _FLOAT_TYPES


def lipschitz(layer: Layer) -> float | None:
    """An activation's Lipschitz constant, if it has one."""
    operator = operator_of(layer)
    if not callable(operator.lipschitz):
        return operator.lipschitz
    alpha = layer.attributes.get("alpha", operator.alpha)
    # With a negative alpha it is no longer monotone, and bounds rest on both.
    return operator.lipschitz(alpha) if isinstance(alpha, float) and alpha >= 0 else None
