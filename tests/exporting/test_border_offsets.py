"""The map that gives centering offsets back at the border of a convolution."""

import numpy as np
import onnx
import pytest

import duacompiler as duac
from tests.networks import normal, parse, run

LAYERS = {
    "Conv <group = 2, pads = [1, 2], dilations = [2]>": (6, 2, 3),
    "ConvTranspose <group = 2, strides = [2]>": (4, 3, 3),
}


@pytest.mark.parametrize("length", ["7", "L"])
@pytest.mark.parametrize("layer", LAYERS)
def test_grouped_layers_give_the_source_on_their_offsets_in_any_draw(layer, length, tmp_path):
    text = f"g (float[N, 4, {length}] x) => (float[N, 6, M] y) {{ [c] y = {layer} (x, w, b) }}"
    source, center = parse(text, w=normal(*LAYERS[layer]), b=normal(6)), normal(4)
    ir = duac.Centering(offsets={"c": center})(duac.opt(source, passes=[duac.EdgeReplication(copies=3)]))
    duac.draw(ir, output=tmp_path / "drawn.onnx")
    x = np.tile(center[:, None], (2, 1, 7))
    for model in (duac.export(ir), onnx.load(tmp_path / "drawn.onnx")):
        np.testing.assert_allclose(run(model, x=x), run(source, x=x), atol=1e-5)
        assert not np.allclose(run(model, x=x + 1), run(source, x=x + 1), atol=1e-2)
