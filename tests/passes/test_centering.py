import numpy as np
import pytest

import duacompiler as duac
from tests.networks import normal, parse, run, seeded_draws
from tests.oracles import assert_export_matches_oracle

MAPS = "g (float[N, 4, L] x) => (float[N, C, M] y)"
LAYERS = {
    "dense": "y = MatMul (x, w)",
    "padded": "y = Conv <pads = [2, 1], group = 2> (x, k)",
    "same": 'y = Conv <auto_pad = "SAME_LOWER", strides = [2], group = 2> (x, k)',
    "valid": "y = Conv <group = 2> (x, k)",
    "transposed": "y = ConvTranspose <strides = [2]> (x, k)",
}


def centered(layer, offset):
    source = parse(f"{MAPS} {{ [a] {LAYERS[layer]} }}", w=normal(4, 3), k=normal(4, 2, 3))
    return source, duac.opt(
        source, passes=["edge-replication:copies=2", duac.Centering(offsets={"a": offset})]
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_centering_keeps_the_function_at_every_border_and_length(layer):
    source, ir = centered(layer, normal(4))
    for x in [normal(2, 4, 4)] + [normal(1, 4, 9)] * (layer != "dense"):
        np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x), atol=1e-5)
        assert_export_matches_oracle(ir, x=x)


@pytest.mark.parametrize("layer", LAYERS)
def test_an_input_equal_to_the_offset_meets_no_noise(layer):
    source, ir = centered(layer, np.full(4, 3, np.float32))
    x = np.full((1, 4, 4), 3, np.float32)
    assert np.abs(seeded_draws(duac.export(ir, "seeded"), 5, x=x) - run(source, x=x)).max() < 1e-5
