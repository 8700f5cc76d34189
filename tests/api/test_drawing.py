"""`draw`, the IR that a compiled file carries, and `verify` under other faults."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import duacompiler as duac
from duacompiler.ir_schemas.faults import Uncertain
from duacompiler.runtime import onnx_file

STORED = Path(__file__).parents[1] / "stored"
CHIP = {"stuck_on": 0.02, "drop_rate": 0.1, "levels": 16}


def build(text, **shapes):
    model = onnx.parser.parse_model(f'<ir_version:8, opset_import:["":18]> g {text}')
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(size=shape).astype("f"), name))
    return model


def run(model, x, **feeds):
    session = ort.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: x, **feeds})[0]


def uniform(*shape):
    return np.random.default_rng(1).random(shape, np.float32)


def operators(model):
    return [node.op_type for node in model.graph.node]


DENSE = build("(float[N,6] x) => (float[N,4] y) {y = Gemm(x, w, b)}", w=(6, 4), b=(4,))
MLP = build("(float[N,2] x) => (float[N,1] y) {h=Gemm(x,w) r=Relu(h) y=Gemm(r,v)}", w=(2, 2), v=(2, 1))
CONV = "(float[N,2,{0},{0}] x) => (float[N,4,?,?] y) {{y = Conv<pads=[1,1,1,1], group=2>(x, w)}}"
TABLE = build("(int64[N] x) => (float[N,8] y) {y = Gather(w, x)}", w=(20000, 8))
SIZED = {"epsilon": "30%", "draws": 200}


@pytest.mark.parametrize(
    ("source", "x", "options", "nodes"),
    [
        (DENSE, uniform(400, 6), SIZED, ["Gemm"]),
        (DENSE, uniform(400, 6), SIZED | CHIP | {"noise": 0.05}, ["Gemm"]),
        (build(CONV.format(5), w=(4, 1, 3, 3)), uniform(400, 2, 5, 5), SIZED, ["Conv", "Add"]),
        (build(CONV.format("S"), w=(4, 1, 3, 3)), uniform(400, 2, 5, 5), SIZED, None),
        (TABLE, np.arange(400) * 7, {"copies": 3}, ["Gather"]),
        (MLP, uniform(400, 2), {"copies": 3, "topology": "tree"}, None),
        (MLP, uniform(400, 2), {"copies": 3, "method": "subsets"}, None),
    ],
)
def test_a_seed_gives_the_draw_of_the_seeded_export(source, x, options, nodes):
    compiled = duac.compile(source, data=x, filters="seeded", **{"draws": 100} | options).model
    drawn = duac.draw(compiled, seed=5).model
    onnx.checker.check_model(drawn)
    same, other = (run(compiled, x, duac_seed=np.array([seed, 0], np.int32)) for seed in (5, 6))
    assert np.allclose(run(drawn, x), same, atol=1e-4) and not np.allclose(same, other, atol=1e-4)
    assert nodes in (None, operators(drawn)) and not drawn.metadata_props


@pytest.mark.parametrize("name", ["shared_v1.onnx", "tree_v1.onnx", "subsets_v1.onnx", "layered_v1.ir"])
def test_released_files_are_drawn(name):
    x = np.load(STORED / "rows.npy")[:1].astype("f")
    first, again, other = (duac.draw(STORED / name, seed=seed).model for seed in (1, 1, 2))
    x = np.resize(x, (1, first.graph.input[0].type.tensor_type.shape.dim[1].dim_value))
    assert np.array_equal(run(first, x), run(again, x)) and not np.array_equal(run(first, x), run(other, x))


@pytest.fixture(scope="module")
def crossbar():
    return duac.compile(DENSE, data=uniform(600, 6), **SIZED, **CHIP)


def fault_map(compiled, rate=0.1):
    shape = duac.edges(compiled.ir.network)[0].filters.redundancy.cell_shape[1:]
    return {"y": np.random.default_rng(2).choice([-1, 0, 1], shape, p=[rate, 1 - 1.2 * rate, rate / 5])}


def test_a_fault_map_gives_the_chip_that_its_arrays_describe(crossbar, tmp_path):
    faults, x = fault_map(crossbar), uniform(9, 6)
    drawn = duac.draw(crossbar.model, fault_map=faults, cells=tmp_path / "c.npz").model
    a = {key[2:]: value for key, value in np.load(tmp_path / "c.npz").items()}
    held = np.where(faults["y"] == 0, a["cells"], faults["y"] == 1)
    weight = np.zeros((6, 4))
    scaled = np.outer(a["row_scale"], a["column_scale"]) * (held[0] - held[1])
    np.add.at(weight, np.ix_(a["rows"], a["columns"]), scaled)
    center = a.get("center", np.zeros(6))
    assert np.allclose(run(drawn, x), (x - center) @ weight + run(DENSE, center[None].astype("f")), atol=1e-4)
    duac.draw(crossbar.model, seed=1, cells=tmp_path / "s.npz")
    gains = np.load(tmp_path / "s.npz")["y.column_scale"] / a["column_scale"]
    assert np.allclose(gains, gains[0]) and abs(gains[0] - 1) < 0.1


def test_a_bad_fault_map_names_the_layer(crossbar):
    good = fault_map(crossbar)["y"]
    for bad in ({}, {"y": good[0]}, {"y": 2 * good}, {"y": good != 0}, {"y": good, "z": good}):
        with pytest.raises(duac.DuacError, match="'y'"):
            duac.draw(crossbar.model, fault_map=bad)


def test_a_file_with_external_data_carries_its_ir_silently(tmp_path, monkeypatch, capfd):
    source = build("(float[N,40] x) => (float[N,40] y) {y = Gemm(x, w)}", w=(40, 40))
    monkeypatch.setattr(onnx_file, "MAX_INLINE_BYTES", 0)
    ir = duac.compile(source, copies=2, draws=100, output=tmp_path / "c.onnx", **CHIP).ir
    ort.InferenceSession(tmp_path / "c.onnx")
    assert not capfd.readouterr().err
    assert duac.export(duac.load(tmp_path / "c.onnx")) == duac.export(ir)


def test_verify_tests_other_faults(crossbar):
    def verify(**options):
        return duac.verify(DENSE, crossbar.model, data=uniform(1200, 6)[600:], **options)

    mild, harsh = verify(stuck_on=0.001, drop_rate=0.01), verify(stuck_on="0..0.4")
    assert mild.passed and not harsh.passed and harsh.layers[0].drop_rate == pytest.approx(0.5)
    assert mild.faults != harsh.faults and not verify(noise=1).passed
    sound = verify(fault_map=fault_map(crossbar, 0))
    assert (
        sound.passed and sound.draws == 1 and sound.failure_bound is None and sound.row_failure_bound < 0.05
    )
    assert not verify(fault_map=fault_map(crossbar, 0.7)).passed
    assert verify(fault_map=fault_map(crossbar, 0), noise=0.01).draws > 100


def test_verify_checks_every_corner_and_refuses_what_takes_no_effect():
    compiled = duac.compile(DENSE, data=uniform(400, 6), epsilon="10%", draws=200).model
    rows = {"data": uniform(800, 6)[400:]}
    assert not duac.verify(DENSE, compiled, drop_rate="0.1..0.5", **rows).passed
    with pytest.raises(duac.DuacError, match="only with a crossbar"):
        duac.verify(DENSE, compiled, levels=8, **rows)
    with pytest.raises(duac.DuacError, match="without its IR"):
        duac.verify(STORED / "source.onnx", STORED / "compiled_v1.onnx", drop_rate=0.1)


def test_a_file_fails_where_only_the_low_end_of_its_interval_does():
    ir = duac.opt(DENSE, passes="edge-replication:copies=10000", drop_rate=0.5)
    law = Uncertain(lowest=0.2, drop_rate=0.5)  # The scale stays the one for 0.5.
    unsure = duac.map_edges(ir, lambda edge: edge.replace(filters=edge.filters.replace(law=law)))
    assert [duac.verify(DENSE, duac.export(m), epsilon="10%").passed for m in (ir, unsure)] == [True, False]


def test_too_many_cells_to_list_are_refused(tmp_path):
    with pytest.raises(duac.TooLargeError, match="to list"):
        duac.compile(DENSE, copies=10**7, counts=tmp_path / "c.npz", **CHIP)
    assert not list(tmp_path.iterdir())
