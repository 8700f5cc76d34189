"""Files that a release wrote must open in every later one. Add files for a new version; never replace any."""

from pathlib import Path

import numpy as np
import onnx

import duacompiler as duac
from tests.networks import normal, run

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
