"""A seed is the same draw on another runtime."""

import sys

import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal, residual_cnn, run

sys.modules["openvino_telemetry"] = None  # OpenVINO then falls back on a stub that sends nothing.
openvino = pytest.importorskip("openvino")

CASES = {
    "one copy": (mlp(40, 30, 4), ["edge-replication"]),
    "few copies": (residual_cnn(), ["edge-replication:copies=7"]),
    "many copies": (mlp(40, 30, 4), ["edge-replication:copies=3000/90000"]),
    "an odd number of weights": (mlp(5, 3), ["edge-replication:copies=7"]),
    "in a patched sweep": (mlp(401, 399, 2), ["edge-replication:copies=30"]),
    "in blocks": (mlp(1024, 600, 2), ["edge-replication:copies=30"]),
    "in padded blocks": (mlp(733, 727, 2), ["edge-replication:copies=30"]),
    "tree": (mlp(5, 6, 2), ["edge-replication:copies=4,topology=tree", "first-layer-precomposition"]),
    "subsets": (mlp(2, 3, 1), ["subset-expansion", "copy-averaging:copies=50"]),
}


def assert_same_draws(model, x):
    core, name = openvino.Core(), model.graph.input[0].name
    loaded = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    seeds = np.array([[0, 0], [1, 0], [-(2**31), 2**31 - 1]], np.int32)
    ours = np.array([run(model, **{name: x, "duac_seed": seed}) for seed in seeds])
    theirs = np.array([loaded({name: x, "duac_seed": seed})[0].copy() for seed in seeds])
    assert np.abs(ours - theirs).max() < 0.01 * np.abs(ours[0] - ours[1]).max()


@pytest.mark.parametrize("case", CASES)
def test_a_construction_draws_the_same(case):
    source, passes = CASES[case]
    shape = [dim.dim_value or 3 for dim in source.graph.input[0].type.tensor_type.shape.dim]
    assert_same_draws(duac.export(duac.opt(source, passes=passes), "seeded"), normal(*shape))


def test_a_large_layer_with_a_count_per_weight_draws_the_same():
    counts = duac.Copies.of(np.resize([1, 4, 90], (1024, 600)))
    ir = duac.opt(mlp(1024, 600, 2), passes=[duac.EdgeReplication(per_block={"dense1": counts})])
    assert_same_draws(duac.export(ir, "seeded"), normal(3, 1024))


def test_a_sized_model_draws_the_same(examples):
    x = np.load(examples / "digits.npz")["pixels"]
    assert_same_draws(duac.compile(examples / "base.onnx", data=x, filters="seeded", draws=200).model, x[:5])
