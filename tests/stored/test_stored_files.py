"""Files that a release wrote must open in every later one. Add files for a new version; never replace any."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import duacompiler as duac
from duacompiler.checking.provenance import built_from
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import normal, run, session

HERE = Path(__file__).parent


def test_a_compiled_model_of_version_1_keeps_its_contract():
    report = duac.verify(HERE / "source.onnx", HERE / "compiled_v1.onnx", draws=300)
    assert report.passed and report.edges == sum(layer.edges for layer in report.layers) > report.source_edges


def test_a_saved_ir_of_version_1_is_still_that_network():
    ir, x = duac.load(HERE / "saved_v1.ir"), normal(4, 3)
    assert (
        duac.size_of(ir).edges == duac.verify(HERE / "source.onnx", HERE / "compiled_v1.onnx", draws=90).edges
    )
    np.testing.assert_allclose(
        run(duac.export(ir, "mean"), x=x), run(onnx.load(HERE / "source.onnx"), x=x), atol=1e-5
    )


# Compiled from chain.onnx: each file's edges, filters, absolute ε and guarantee, as its report gave them.
PIPELINES = {
    "shared": (707, 707, {"y": 0.2}, "measured"),
    "tree": (210, 210, {"y": 0.5}, "measured"),
    "layered": (210, 210, {"y": 0.5}, "measured"),
    "subsets": (198, 81, {"y": 0.5}, "measured"),
    "max": (105, 42, {"y": 0.001}, "proved"),
    "proved": (7256, 7256, {"y": 0.3}, "proved"),
    "agreement": (15, 15, None, "measured"),
}
CHAIN = HERE / "chain.onnx"


def data_of(name):
    return {"data": HERE / "rows.npy"} if name in ("shared", "agreement") else {}


@pytest.mark.parametrize("name", PIPELINES)
def test_every_pipeline_of_version_1_still_verifies_with_its_own_terms(name):
    edges, filters, epsilon, guarantee = PIPELINES[name]
    report = duac.verify(CHAIN, HERE / f"{name}_v1.onnx", **data_of(name))
    assert report.passed and (report.edges, report.filters, report.guarantee) == (edges, filters, guarantee)
    assert report.epsilon == epsilon if epsilon else report.required_agreement == 0.8


@pytest.mark.parametrize("name", PIPELINES)
def test_every_saved_ir_of_version_1_is_the_network_of_its_compiled_model(name):
    ir, x = duac.load(HERE / f"{name}_v1.ir"), np.clip(normal(16, 3), -1, 1)
    size = duac.size_of(ir)
    assert (size.edges, size.filters) == PIPELINES[name][:2]
    again = duac.export(ir, "seeded")
    assert built_from(OnnxFile.load(CHAIN), OnnxFile.load(again), None)
    stored, exported = draws(HERE / f"{name}_v1.onnx", x), draws(again, x)
    spread = np.maximum(stored.std(axis=0), exported.std(axis=0))
    assert np.all(np.abs(stored.mean(axis=0) - exported.mean(axis=0)) <= 0.25 * spread + 0.01)
    np.testing.assert_allclose(stored.std(), exported.std(), rtol=0.1)
    if name != "max":  # Nearly all of its draws are the same.
        np.testing.assert_allclose(stored.std(axis=0).mean(), exported.std(axis=0).mean(), rtol=0.2)


def draws(model, x, count=800):
    """The outputs under many draws, wherever the model takes its filters from."""
    ort.set_seed(0)
    loaded, rng = session(model), np.random.default_rng(0)

    def drawn(port):
        if port.name == "duac_seed":
            return rng.integers(2**31, size=2).astype(np.int32)
        return (rng.random(port.shape) > 0.2).astype(np.float32)

    rest = loaded.get_inputs()[1:]
    return np.array([loaded.run(None, {"x": x} | {p.name: drawn(p) for p in rest})[0] for _ in range(count)])
