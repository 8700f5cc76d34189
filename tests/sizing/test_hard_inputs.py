import numpy as np

import duacompiler as duac
from duacompiler.data.stress import Domain
from duacompiler.sizing import hard_inputs
from tests.networks import residual_cnn


def test_about_half_of_the_rows_move_within_the_box_over_several_chunks(monkeypatch):
    monkeypatch.setattr(hard_inputs, "_CHUNK_FLOATS", 10_000)
    model, rng = duac.load(residual_cnn()), np.random.default_rng(0)
    domain = Domain.of(model.network.inputs, ((0.0,), (1.0,)), {})
    examples = domain.sample(200, rng)
    before = examples.arrays["x"].copy()
    hard_inputs.harden(model, "cpu", rng, domain, examples)
    moved = (examples.arrays["x"] != before).reshape(200, -1).any(axis=1)
    assert domain.contains(examples) and 0.35 < moved[:100].mean() < 0.65 and 0.35 < moved[100:].mean() < 0.65
