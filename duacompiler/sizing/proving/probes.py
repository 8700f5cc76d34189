"""Confirms that a node's rule describes what the runtime computes.

Runtimes depart from ONNX's text in corners, such as windows with a negative SAME padding, and not all in the
same way. A proof about other windows would be no proof, so each node is tried on made-up operands.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Layer
from duacompiler.runtime.session import evaluate
from duacompiler.sizing.proving.intervals import Bound, Site, through_edge, through_layer


def within(found: Array, bound: Bound, sizes: Array) -> bool:
    """Whether a run's values lie in the intervals, but for the rounding of numbers as large as `sizes`."""
    kind = np.finfo(found.dtype)
    slack = max(1e-4, 4 * float(kind.eps)) * np.max(sizes[np.isfinite(sizes)], initial=float(kind.tiny))
    low, value, high = (
        np.clip(np.asarray(x, np.float64), kind.min, kind.max) for x in (bound.low, found, bound.high)
    )
    return low.shape == value.shape and bool(np.all((low - slack <= value) & (value <= high + slack)))


def _probes(like: Array, seed: int) -> Iterator[Array]:
    """Each has one sign, so that no sum cancels. The ramps show the first and last place of a window."""
    rng = np.random.default_rng(seed)
    ramp = np.linspace(0.25, 4, like.size).reshape(like.shape)
    for values in (rng.uniform(0.25, 4, like.shape), -rng.uniform(0.25, 4, like.shape), ramp, -ramp):
        yield np.asarray(values, like.dtype)


def reproduces_layer(site: Site, provider: str) -> bool:
    columns = (
        _probes(value, slot) if varies and value is not None else [value] * 4
        for slot, (value, varies) in enumerate(zip(site.values, site.varies, strict=True))
    )
    for operands in zip(*columns, strict=True):
        points = [Bound.exact(np.zeros(()) if value is None else value) for value in operands]
        bounds = through_layer(replace(site, bounds=points, values=operands))
        found = evaluate(site.layer, operands, site.opsets, provider)
        if not bounds or not all(within(y, b, b.size) for y, b in zip(found, bounds, strict=True)):
            return False
    return True


def reproduces_edge(edge: Edge, like: Array, opsets: Mapping[str, int], provider: str) -> bool:
    """`like` has the shape of the edge's input. A matrix product has no attributes to misread."""
    if not edge.is_conv:
        return True
    op = "Conv" if edge.map == "conv" else "ConvTranspose"
    layer = Layer(name=edge.name, op=op, inputs=("x", "w"), outputs=("y",), attributes=edge.attributes)
    dtype = np.promote_types(edge.weight.dtype, np.float32)
    x, weight = (next(_probes(value.astype(dtype), seed)) for seed, value in enumerate((like, edge.weight)))
    (found,) = evaluate(layer, [x, weight], opsets, provider)
    bound = through_edge(edge.replace(weight=weight, bias=None), Bound.exact(x), found.shape)
    return within(found, bound, bound.size)
