from pathlib import Path

import numpy as np
import onnx
import pytest

import duacompiler as duac
from duacompiler.runtime.external_data import external_tensors
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import mlp, normal, parse, run

HEAD = "g (float[N, 2] x) => (float[N, 2] y)"
CONSTANT = "Constant <value = float[2, 2] {1, 2, 3, 4}> ()"


def in_constant():
    model = parse(f"{HEAD} {{ w = {CONSTANT}  y = MatMul (x, w) }}")
    return model, model.graph.node[0].attribute[0].t


def in_subgraph():
    branch = f"b () => (float[N, 2] p) {{ w = {CONSTANT}  p = MatMul (x, w) }}"
    model = parse(f"{HEAD} {{ y = If <then_branch = {branch}, else_branch = {branch}> (c) }}", c=True)
    return model, model.graph.node[0].attribute[1].g.node[0].attribute[0].t


def in_function():
    function = (
        f'<domain: "local", opset_import: ["": 18]> f (a) => (b) {{ w = {CONSTANT}  b = MatMul (a, w) }}'
    )
    model = parse(f"{HEAD} {{ y = local.f (x) }}", functions=function)
    return model, model.functions[0].node[0].attribute[0].t


def in_sparse_tensor():
    model = parse(f"{HEAD} {{ y = MatMul (x, w) }}")
    parts = (
        onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"),
        onnx.numpy_helper.from_array(np.arange(4)),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    return model, model.graph.sparse_initializer[0].values


@pytest.mark.parametrize("make", [in_constant, in_subgraph, in_function, in_sparse_tensor])
def test_no_file_of_the_source_is_overwritten(make, tmp_path):
    (model, tensor), content = make(), np.float32([1, 2, 3, 4]).tobytes()
    tensor.ClearField("float_data")
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    (weights := tmp_path / "weights").write_bytes(content)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(duac.DuacError, match="never overwritten"):
        duac.opt(path, passes=["edge-replication"], output=weights)
    assert weights.read_bytes() == content
    assert not external_tensors(OnnxFile.load(path).proto)


@pytest.fixture
def cache(tmp_path):
    """The layout of the Hugging Face cache, with a small and a large tensor."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(mlp(40, 40, 3), blobs / "a1", save_as_external_data=True, size_threshold=0, location="data")
    (blobs / "data").rename(blobs / "b2")
    (snapshot / "model.onnx").symlink_to("../../../blobs/a1")
    (snapshot / "data").symlink_to("../../../blobs/b2")
    return snapshot


def test_links_into_the_models_real_folder_are_followed(cache):
    x, model = normal(3, 40), duac.load(cache / "model.onnx")
    np.testing.assert_allclose(run(duac.export(model, "mean"), x=x), run(mlp(40, 40, 3), x=x), atol=1e-5)
    with pytest.raises(duac.DuacError, match="never overwritten"):
        duac.opt(cache / "model.onnx", output=(cache / "data").resolve())


def test_a_link_to_any_other_folder_is_refused(cache, tmp_path):
    elsewhere = Path((cache / "data").resolve()).rename(tmp_path / "private")
    (cache / "data").unlink()
    (cache / "data").symlink_to(elsewhere)
    with pytest.raises(duac.DuacError, match="'data' leads out of that folder"):
        duac.load(cache / "model.onnx")
