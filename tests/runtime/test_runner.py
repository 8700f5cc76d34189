import numpy as np
import onnx
import pytest

import duacompiler as duac
from duacompiler.runtime import onnx_file
from duacompiler.runtime.batching import find_batching
from duacompiler.runtime.examples import Examples
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.runner import Batching, Runner
from duacompiler.runtime.session import Session
from duacompiler.runtime.surgery import drawn_values
from tests.networks import mlp, normal, parse, run

W, ROWS = normal(3, 3), Examples({"x": normal(9, 1, 3)})
SEED = {"duac_seed": np.array([1, 2], np.int32)}


@pytest.mark.parametrize(
    ("batch", "tail", "expected"),
    [
        ("N", "y = Identity (h)", Batching({"x": 0}, {"y": 0})),
        (1, "y = Transpose (h)", Batching({"x": 0}, {"y": 1})),
        (1, "y = Reshape (h, one)", None),
        ("N", "y = Softmax <axis = 0> (h)", None),
        ("N", "y = ReduceMean (h)", None),
    ],
    ids=["open", "only declared fixed", "really fixed", "rows interact", "rows are pooled"],
)
def test_batches_are_used_only_where_they_give_what_single_rows_give(batch, tail, expected):
    source = parse(
        f"g (float[{batch}, 3] x) => (float[A, B] y) {{ h = MatMul (x, w) {tail} }}", w=W, one=[1, 3]
    )
    batching = find_batching(OnnxFile.load(source), ROWS)
    assert batching == expected
    compiled = duac.export(duac.opt(source, passes=["edge-replication:copies=9"]), "seeded")
    found = Runner(OnnxFile.load(compiled), batching).run(ROWS, SEED)["y"]
    np.testing.assert_allclose(found, [run(compiled, **ROWS.feeds(k), **SEED) for k in range(9)], atol=1e-5)


def test_rows_that_run_one_by_one_share_one_sampling_of_each_weight():
    compiled = duac.export(duac.opt(mlp(3, 4, 2), passes=["edge-replication:copies=9"]), "seeded")
    weights = [node.input[1] for node in compiled.graph.node if node.op_type == "Gemm"]
    assert drawn_values(OnnxFile.load(compiled), set(SEED)) == sorted(weights)


def test_external_data_come_in_and_go_out_to_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MAX_INLINE_BYTES", 10_000)
    source, x = mlp(60, 50, 2), normal(3, 60)
    expected = run(source, x=x)
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    path = tmp_path / "in" / "m.onnx"
    onnx.save(source, path, save_as_external_data=True, location="weights", size_threshold=0)
    with pytest.raises(duac.DuacError, match="never overwritten"):
        duac.compile(path, output=tmp_path / "in" / "weights")
    duac.compile(path, output=tmp_path / "out" / "c.onnx", draws=200)
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["c.onnx", "c.onnx.data"]
    assert duac.verify(path, tmp_path / "out" / "c.onnx", draws=1000).passed
    (tmp_path / "in" / "weights").unlink()
    np.testing.assert_allclose(run(tmp_path / "out" / "c.onnx", x=x), expected, atol=0.05)
    with pytest.raises(duac.DuacError, match="external data"):
        duac.compile(path)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
@pytest.mark.parametrize(("step", "batched"), [("Tanh", True), ("Softmax <axis = 0>", False)])
def test_a_mask_neither_prevents_batches_nor_hides_that_examples_mix(mask, step, batched):
    source = parse(
        f"g (float[N, 3] x) => (float[N, 3] y) {{ h = {step} (x)  y = Add (h, m) }}",
        m=np.float32([0, 0, mask]),
    )
    assert (find_batching(OnnxFile.load(source), Examples({"x": normal(7, 1, 3)})) is not None) == batched


@pytest.mark.parametrize("batch", ["N", 1])
def test_wide_inner_values_shorten_the_batches_and_leave_one_draw_for_all(batch, monkeypatch):
    source = parse(
        f"g (float[{batch}, 1, 128, 128] x) => (float[{batch}, 8, 1, 1] y) {{ h = Conv (x, w)  y = GlobalMaxPool (h) }}",
        w=normal(8, 1, 1, 1),
    )
    rows = Examples({"x": normal(20, 1, 1, 128, 128)})
    batching = find_batching(OnnxFile.load(source), rows)
    assert batching.inner_bytes == 8 * 128 * 128 * 4
    compiled = duac.export(duac.opt(source, passes=["edge-replication:copies=9"]), "seeded")
    runner = Runner(OnnxFile.load(compiled), batching)
    runner.run(rows, SEED)
    fed, session_run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, feeds: fed.append(feeds) or session_run(self, feeds))
    found = runner.run(rows, SEED)["y"]
    assert [len(feeds["x"]) for feeds in fed] == [8, 8, 4]
    assert not any(SEED.keys() & feeds.keys() for feeds in fed)
    np.testing.assert_allclose(found, [run(compiled, **rows.feeds(k), **SEED) for k in range(20)], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_heavy_convolutions_get_each_draws_weights_as_constants(dtype, monkeypatch):
    kind = {"float": np.float32, "float16": np.float16}[dtype]
    source = parse(
        f"g ({dtype}[N, 1, 128, 128] x) => ({dtype}[N, 8, 1, 1] y) {{ h = Conv (x, w)  y = GlobalMaxPool (h) }}",
        w=normal(8, 1, 1, 1).astype(kind),
    )
    rows = Examples({"x": normal(64, 1, 1, 128, 128).astype(kind)})
    compiled = duac.export(duac.opt(source, passes=["edge-replication:copies=9"]), "seeded")
    runner = Runner(OnnxFile.load(compiled), find_batching(OnnxFile.load(source), rows))
    seeds = [{"duac_seed": np.array([1, k], np.int32)} for k in range(2)]
    wanted = [run(compiled, x=rows.batch("x", 0, slice(None)), **seed) for seed in seeds]
    assert np.abs(wanted[0] - wanted[1]).max() > 0.5
    fed, session_run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, feeds: fed.append(feeds) or session_run(self, feeds))
    for seed, y in zip(seeds, wanted, strict=True):
        np.testing.assert_allclose(runner.run(rows, seed)["y"][:, 0], y, rtol=8 * np.finfo(kind).eps)
        assert fed[-1].keys() == {"x"}
