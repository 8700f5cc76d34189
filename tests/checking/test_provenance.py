from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import duacompiler as duac
from duacompiler.checking.provenance import built_from, source_digest
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import mlp, normal, parse, residual_cnn

STORED = Path(__file__).parents[1] / "stored"


def edited(model, edit):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    edit(copy)
    return OnnxFile.load(copy)


def neighbors(model):
    """The model with one number of one constant, one attribute, or one activation changed."""
    for k, tensor in enumerate(model.graph.initializer):
        values = numpy_helper.to_array(tensor).copy()
        values.flat[-1] += 0.004
        new = numpy_helper.from_array(values, tensor.name)
        yield edited(model, lambda m, k=k, new=new: m.graph.initializer[k].CopyFrom(new))
    for k, node in enumerate(model.graph.node):
        if node.op_type in ("LeakyRelu", "Relu", "Tanh"):
            yield edited(model, lambda m, k=k: setattr(m.graph.node[k], "op_type", "Softsign"))
        for j, attribute in enumerate(node.attribute):
            value = onnx.helper.get_attribute_value(attribute)
            other = [value[0] + 1, *value[1:]] if attribute.ints else 1 - value
            new = onnx.helper.make_attribute(attribute.name, other)
            if attribute.name != "group":
                yield edited(model, lambda m, k=k, j=j, new=new: m.graph.node[k].attribute[j].CopyFrom(new))


def assert_only_built_from(source, compiled):
    assert built_from(OnnxFile.load(source), compiled, None)
    verdicts = [built_from(other, compiled, None) for other in neighbors(source)]
    assert len(verdicts) >= 4 and not any(verdicts)


@pytest.mark.parametrize("name", ["shared", "tree", "layered", "subsets", "max", "proved", "agreement"])
def test_a_stored_file_without_a_digest_knows_its_source_by_its_weights(name):
    source, compiled = onnx.load(STORED / "chain.onnx"), OnnxFile.load(STORED / f"{name}_v1.onnx")
    assert built_from(OnnxFile.load(source), compiled, None)
    same_shapes = [other for other in neighbors(source) if other.proto.graph.node[2] == source.graph.node[2]]
    assert len(same_shapes) == 6 and not any(built_from(other, compiled, None) for other in same_shapes)


SCALED = parse(
    """g (float[N, 2] x) => (float[N, 2] y) { s = Mul (x, c)  a = MatMul (s, w)  b = Add (a, bias)
       r = Elu <alpha = 0.25> (b)  y = Gemm <alpha = 2.0, transB = 1> (r, v) }""",
    c=normal(2),
    w=normal(2, 2),
    bias=normal(2, seed=1),
    v=normal(2, 2, seed=1),
)
CENTERED = [lambda m: duac.Centering(offsets={"dense2": normal(3)})(m), duac.EdgeReplication(copies=3)]


@pytest.mark.parametrize("filters", ["random", "seeded", "inputs", "mean"])
@pytest.mark.parametrize(
    ("source", "passes"),
    [
        (mlp(3, 3, 3, dtype=np.float16), CENTERED),
        (mlp(3, 3, 3), [duac.EdgeReplication(copies=3, topology="layered")]),
        (mlp(3, 3, 3), [duac.EdgeReplication(copies=2, topology="tree")]),
        (mlp(3, 3, 3), [duac.EdgeReplication(copies=2), duac.FirstLayerPrecomposition()]),
        (SCALED, [duac.SubsetExpansion()]),
        (residual_cnn(), [duac.Centering(offsets={"conv1": normal(2), "head": normal(36)})]),
    ],
    ids=["half", "layered", "tree", "precomposed", "subsets", "cnn"],
)
def test_an_export_is_built_from_its_source_and_from_no_neighbor(source, passes, filters):
    model = duac.AttachFilters()(duac.load(source))
    for step in passes:
        model = step(model)
    assert_only_built_from(source, OnnxFile.load(duac.export(model, filters)))


def test_the_digest_follows_what_a_model_computes_and_nothing_else(tmp_path):
    source = mlp(40, 40, 2)
    digest = source_digest(OnnxFile.load(source))
    assert digest not in map(source_digest, neighbors(source))
    assert digest != source_digest(OnnxFile.load(mlp(40, 40, 2, opset=17)))
    assert not built_from(next(neighbors(source)), OnnxFile.load(source), digest)

    source.doc_string = source.graph.node[0].doc_string = source.graph.node[1].name = "annotated"
    onnx.helper.set_model_props(source, {"author": "us"})
    source.graph.initializer.reverse()
    bias = source.graph.initializer[0]
    bias.CopyFrom(onnx.helper.make_tensor(bias.name, 1, bias.dims, numpy_helper.to_array(bias).tolist()))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert built_from(file := OnnxFile.load(tmp_path / "m.onnx"), file, digest)


def test_the_digest_of_a_stored_source_never_changes():
    digest = "20ae6098583f1025b1ddcd168da404c0573f09074366d04e5973a79f183b5827"
    assert source_digest(OnnxFile.load(STORED / "chain.onnx")) == digest


def test_a_stored_file_knows_its_source_though_import_now_spells_it_otherwise():
    """Its opset is upgraded by other rules today, and it left matrices reliable that now get filters."""
    source = onnx.load(STORED / "spelled.onnx")
    assert_only_built_from(source, OnnxFile.load(STORED / "spelled_v1.onnx"))
    assert_only_built_from(source, OnnxFile.load(duac.export(duac.AttachFilters()(duac.load(source)))))
    assert duac.verify(source, STORED / "spelled_v1.onnx").guarantee == "proved"
