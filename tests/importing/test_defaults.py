"""An input with a default stays an input, or is named as fixed."""

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.importing.importer import import_model
from duacompiler.ir_schemas.storage import read_ir, write_ir
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import normal, parse, run, session

X = normal(2, 4)


def tunable(width=3, extra=""):
    """A layer with a bias, an empty adapter, a gain, and an input that nothing reads."""
    defaults = {"b": normal(width), "down": normal(4, 0), "up": normal(0, width), "gain": normal(width)}
    ports = f"float[{width}] b, float[4, R] down, float[R, {width}] up, float[{width}] gain, float spare"
    text = f"""g (float[N, 4] x, {ports}{extra}) => (float[N, {width}] y) {{
        t = Transpose (w)  z = Gemm (x, t, b)  low = MatMul (x, down)  more = MatMul (low, up)
        s = Add (z, more)  y = Mul (s, gain) }}"""
    return parse(text, w=normal(width, 4), spare=np.float32(1), **defaults)


def optional(model):
    return [value.name for value in session(model).get_overridable_initializers()]


@pytest.mark.parametrize("width", [3, 1100])
def test_defaults_can_be_overridden_in_the_export_of_a_saved_model(width, tmp_path):
    source = tunable(width)
    with (tmp_path / "saved").open("wb") as stream:
        write_ir(duac.load(source), stream)
    model = read_ir(tmp_path / "saved")
    assert [port.name for port in model.fed_inputs] == ["x"]
    assert model.fixed_inputs == ()
    export = duac.export(model, "mean")
    given = {"b": normal(width, seed=1), "down": normal(4, 2), "up": normal(2, width)}
    for feeds in ({}, given, {"gain": normal(width, seed=2), "spare": np.array(2, np.float32)}):
        np.testing.assert_allclose(run(export, x=X, **feeds), run(source, x=X, **feeds), atol=1e-5)


@pytest.mark.parametrize("filters", ["random", "seeded", "inputs", "mean"])
def test_every_export_keeps_them(filters):
    export = duac.export(duac.opt(tunable(), passes=["edge-replication"]), filters)
    assert optional(export) == ["b", "down", "up", "gain", "spare"]


def test_a_filtered_weight_is_fixed_with_its_bias():
    file = OnnxFile.load(tunable(extra=", float[3, 4] w"))
    model = import_model(file)
    assert model.fixed_inputs == ("b", "w") and "'b', 'w' are fixed" in duac.inspect(model)
    assert optional(duac.export(model, "mean")) == ["down", "up", "gain", "spare"]


def test_an_old_file_has_no_optional_inputs():
    source = tunable(extra=", float[3, 4] w")
    source.ir_version = 3
    model = import_model(OnnxFile.load(source))
    assert [port.name for port in model.network.inputs] == ["x"]
    assert model.fixed_inputs == ()
