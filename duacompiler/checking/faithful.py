"""Runs the user's file beside the export of its import, to show that both compute the same."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from duacompiler.data.guesses import guessed_examples
from duacompiler.exporting.exporter import export_model
from duacompiler.importing.upgrade import EXPORT_OPSET, redefined
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import edges
from duacompiler.runtime.closeness import gaps, rounding_scale
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.session import RunError, Session

Feeds = list[dict[str, Array]]
# By output, the tensors of all runs. A sequence gives several, and their shapes may depend on the data.
Results = dict[str, list[Array]]

_ROWS = 8
# By the bytes of a float: how far rounding may move an output, as a share of its size.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
_HALF_PRECISION_TIES = 0.05  # The share of labels that rounding to 16 bits may tip over


def require_faithful(source: OnnxFile, imported: Model, examples: Examples | None, provider: str) -> None:
    """Refuses an import that changes any output by more than rounding does, on the first few examples.

    Without `examples`, inputs are made up. If the source runs on none of those, it is refused only where
    an operator has changed its meaning since the source's opset.
    """
    if examples is not None:
        feeds = _feeds(examples)
        expected = _results(Session(source, provider, once=True), feeds)
    elif guessed := _guessed(source, provider):
        feeds, expected = guessed
    else:
        return
    remedy = f"export the model again at opset {imported.opsets['']}, from the program that trained it"
    try:
        found = _results(Session(export_model(imported, "mean"), provider, once=True), feeds)
    except RunError as error:
        raise DuacError(f"the model no longer runs once it is imported; {remedy}. {error}") from error
    width = min((edge.weight.itemsize for edge in edges(imported.network)), default=8)
    suspects = [name for name in expected if _difference(found[name], expected[name], [], width)]
    if not suspects:
        return
    # Some models magnify rounding, as at a quantizer's step. Then the source also differs from itself.
    optimized = Session(source, provider)
    twins = [_results(optimized, feeds), _results(optimized, _nudged(feeds))]
    for name in suspects:
        if difference := _difference(found[name], expected[name], [twin[name] for twin in twins], width):
            raise DuacError(f"the output {name!r} changes {difference} when the model is imported; {remedy}")


def _guessed(source: OnnxFile, provider: str) -> tuple[Feeds, Results] | None:
    """Made-up inputs on which the source runs, and what it makes of them."""
    cause = "inputs of its types and sizes cannot be made up"
    try:
        session = Session(source, provider, once=True)
    except RunError as error:
        cause = str(error)
    else:
        for examples in guessed_examples([*map(to_port, source.inputs)], np.random.default_rng(0)):
            try:
                return _feeds(examples), _results(session, _feeds(examples))
            except RunError as error:
                cause = str(error)
    if node := redefined(source):
        raise DuacError(
            f"the node {node} means something else in later opsets, and the source cannot be run to "
            f"compare the two; export the model again at opset {EXPORT_OPSET}, or use `duac compile` with "
            f"--data. Cause: {cause}"
        )
    return None


def _feeds(examples: Examples) -> Feeds:
    return [examples.feeds(row) for row in range(min(_ROWS, len(examples)))] if examples.arrays else [{}]


def _nudged(feeds: Feeds) -> Feeds:
    """The inputs, moved in their last bits. Whole numbers may be codes, so they stay."""

    def nudge(x: Array) -> Array:
        return np.where(x == np.round(x), x, np.nextafter(x, x.dtype.type(0))) if x.dtype.kind == "f" else x

    return [{name: nudge(x) for name, x in row.items()} for row in feeds]


def _results(session: Session, feeds: Feeds) -> Results:
    runs = [session.run(row) for row in feeds]
    return {name: list(_tensors([run[name] for run in runs])) for name in session.outputs}


def _tensors(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, dict):
        yield from (np.array(list(value)), np.array(list(value.values()), np.float32))
    elif value is not None:
        yield np.asarray(value)


def _difference(
    found: list[Array], expected: list[Array], twins: list[list[Array]], width: int
) -> str | None:
    """How an output differs, in words. `twins` are other runs of the source, which only rounding moves."""

    def form(tensors: list[Array]) -> list[object]:
        return [(tensor.shape, tensor.dtype) for tensor in tensors]

    if form(found) != form(expected):
        return "in shape or type"
    versions = [expected, found, *(twin for twin in twins if form(twin) == form(expected))]
    for dtype in dict.fromkeys(tensor.dtype for tensor in expected):
        own, *others = (np.concatenate([t.ravel() for t in ts if t.dtype == dtype]) for ts in versions)
        if dtype.kind == "f":
            errors, *wobbles = (gaps(other, own) for other in others)
            wobble = max((w[np.isfinite(w)].max(initial=0) for w in wobbles), default=0)
            alike = len(set(form(expected))) == 1
            size = rounding_scale(own.reshape(len(expected), expected[0].size) if alike else own).ravel()
            beyond = errors > _TOLERANCE[max(2, min(width, dtype.itemsize))] * size + 4 * wobble
            if beyond.any():
                return f"by {errors[beyond].max():.3g}"
        else:
            changed, *tipped = (int(np.sum(other != own)) for other in others)
            if changed > 2 * max(tipped, default=0) + (width <= 2) * _HALF_PRECISION_TIES * own.size:
                return f"in {changed:,} of {own.size:,} values"
    return None
