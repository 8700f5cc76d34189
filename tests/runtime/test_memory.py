"""Memory grows with the job, and the forms that save it compute the same."""

import tracemalloc

import numpy as np
import onnx
import pytest

import duacompiler as duac
from duacompiler.exporting.exporter import export_model
from duacompiler.files import staged
from duacompiler.importing.importer import import_model
from duacompiler.runtime import frugal
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.session import Session
from duacompiler.sizing.activations import Activations
from tests.networks import mlp, normal, parse, run


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def activations(source, names):
    return Activations(import_model(OnnxFile.load(source)), names, "cpu")


# A softmax across the examples gives other values in a batch, so that chain must run row by row.
@pytest.mark.parametrize("last", ["Neg", "Softmax <axis = 0>"])
def test_inner_values_of_a_chain_take_little_more_than_their_size(last):
    steps = "".join(f"v{k + 1} = Sin (v{k})\n" for k in range(50))
    text = f"chain (float[N, 4] x) => (float[N, 4] y) {{ v0 = MatMul (x, w)\n{steps} y = {last} (v50) }}"
    inner = activations(parse(text, w=normal(4, 4)), [*(f"v{k}" for k in range(51)), "y"])
    x = normal(600, 1, 4)
    found, peak = peak_of(lambda: inner(Examples({"x": x})))
    assert peak < 3 * 52 * x.nbytes
    np.testing.assert_allclose(found["v1"], np.sin(x @ normal(4, 4)), atol=1e-5)
    np.testing.assert_allclose(found["y"], -found["v50"] if last == "Neg" else 1)


def test_inner_values_of_changing_shape_are_refused():
    text = "g (float[1, 4] x) => (int64[2, ?] y) { h = MatMul (x, w)\n r = Relu (h)\n y = NonZero (r) }"
    with pytest.raises(duac.DuacError, match="shape of the output 'y' depends"):
        activations(parse(text, w=normal(4, 4)), ["y"])(Examples({"x": normal(9, 1, 4)}))


def test_a_session_reads_large_weights_in_place(monkeypatch):
    monkeypatch.setattr(frugal, "MOST_COPIED_BYTES", 1000)
    source, x = mlp(40, 50, 3), normal(5, 40)
    file = OnnxFile.load(source)
    file.arrays["w1"] = weight = file.arrays["w1"].copy()
    session = Session(file)
    np.testing.assert_allclose(session.run({"x": x})["y"], run(source, x=x), atol=1e-5)
    weight[:] = 0  # A session with a copy of its own would not notice.
    assert np.ptp(session.run({"x": x})["y"], axis=0).max() < 1e-6


@pytest.mark.parametrize("copied", [0, 2**29])
def test_a_crossbar_folded_beforehand_draws_the_same_chips(monkeypatch, copied):
    chip = {"drop_rate": 0.1, "stuck_on": 0.02, "noise": 0.05, "levels": 32}
    ir = duac.compile(mlp(40, 50, 3), **chip, copies=70, dry_run=True).ir
    network = Steerable.of(export_model(ir, "seeded"))
    feeds = network.draw(np.random.default_rng(0)) | {"x": normal(5, 40)}
    assert frugal.constant_part(network.file) is None
    expected = Session(network.file).run(feeds)["y"]
    monkeypatch.setattr(frugal, "MOST_FOLDED_VALUES", 0)
    own = sum(array.nbytes for array in network.file.arrays.values())
    monkeypatch.setattr(frugal, "MOST_COPIED_BYTES", own + copied)
    constants = frugal.constant_part(network.file)
    assert len(constants.proto.graph.node) > 2 * len(constants.proto.graph.output) > 0
    np.testing.assert_allclose(Session(network.file).run(feeds)["y"], expected, atol=1e-5)


def test_saving_copies_no_weights(tmp_path):
    file = OnnxFile.load(mlp(1000, 500, 4))
    file.arrays.update(flags=normal(40, 50) > 0, turned=normal(40, 50, dtype=np.float16).T)
    file.carried["counts"] = np.arange(5)
    with staged() as staging:
        _, peak = peak_of(lambda: file.save(tmp_path / "m.onnx", staging))
    assert peak < file.nbytes / 10
    assert onnx.load(tmp_path / "m.onnx") == file.to_proto()
