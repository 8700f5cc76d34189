import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import duacompiler as duac
from tests.networks import mlp, normal, parse, residual_cnn, run, seeded_draws, session
from tests.oracles import assert_export_matches_oracle, filter_layout

MODES = ["random", "seeded", "inputs", "mean"]


def replicated(source, copies=3, **options):
    return duac.opt(source, passes=[duac.EdgeReplication(copies=copies)], **options)


@pytest.mark.parametrize("filters", MODES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_export_keeps_the_interface_and_the_metadata(filters, dtype):
    source = mlp(3, 4, 2, activation="Relu", dtype=dtype, opset=11)
    source.doc_string, source.producer_name = "what it does", "who made it"
    onnx.helper.set_model_props(source, {"classes": "a, b"})
    model = duac.export(replicated(source), filters)
    onnx.checker.check_model(model, full_check=True)
    assert (model.graph.input[0], list(model.graph.output)) == (
        source.graph.input[0],
        list(source.graph.output),
    )
    extra = [value.name for value in model.graph.input[1:]]
    assert extra == {"seeded": ["duac_seed"], "inputs": ["duac_filter_0", "duac_filter_1"]}.get(filters, [])
    assert (model.doc_string, model.producer_name, model.metadata_props[0]) == (
        "what it does",
        "who made it",
        source.metadata_props[0],
    )
    assert sum("Random" in node.op_type for node in model.graph.node) == (filters == "random")
    session(model)


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
def test_mean_mode_is_the_source_and_so_is_feeding_q(scheme):
    source, x = residual_cnn(), normal(5, 2, 6, 6)
    ir = replicated(source, 300, scheme=scheme, drop_rate=0.2)
    np.testing.assert_allclose(run(duac.export(ir, "mean"), x=x), run(source, x=x), atol=1e-6)
    explicit = duac.export(ir, "inputs")
    means = {entry["name"]: np.full(entry["size"], 0.8, np.float32) for entry in filter_layout(explicit)}
    np.testing.assert_allclose(run(explicit, x=x, **means), run(source, x=x), atol=1e-5)


@pytest.mark.parametrize("scheme", ["dropconnect", "node-dropout"])
@pytest.mark.parametrize("merge", ["mean", "max"])
def test_counts_per_block_and_centering_match_the_oracle(scheme, merge):
    ir, rng = duac.AttachFilters(scheme=scheme)(duac.load(residual_cnn())), np.random.default_rng(0)
    edges = duac.edges(ir.network)
    step = duac.EdgeReplication(
        merge=merge, per_block={e.name: duac.Copies.of(rng.integers(0, 4, e.filters.shape)) for e in edges}
    )
    if (scheme, merge) == ("dropconnect", "max"):
        with pytest.raises(duac.DuacError, match="needs node dropout"):
            step(ir)
        return
    ir = duac.Centering(offsets={edge.name: normal(edge.units_in) for edge in edges})(step(ir))
    assert_export_matches_oracle(ir, x=normal(2, 2, 6, 6))


@pytest.mark.parametrize("width", [200, 4096])
def test_neither_nodes_nor_bytes_grow_with_the_copies(width):
    few, many = (duac.export(replicated(mlp(300, width, 10), copies)) for copies in (10, 10**15))
    assert len(few.graph.node) == len(many.graph.node)
    assert many.ByteSize() < 1.1 * few.ByteSize()


@pytest.mark.parametrize("widths", [(40, 30), (401, 399), (1024, 512)])
def test_a_seed_is_one_draw_in_every_session_and_in_the_reference_runtime(widths):
    model, x = duac.export(replicated(mlp(*widths, 2), 40), "seeded"), normal(3, widths[0])
    first, again = (seeded_draws(model, 2, x=x) for _ in range(2))
    assert np.array_equal(first, again) and not np.allclose(first[0], first[1], atol=1e-3)
    reference = ReferenceEvaluator(model).run(None, {"x": x, "duac_seed": np.array([1, 7], np.int32)})[0]
    np.testing.assert_allclose(reference, first[1], atol=1e-5)


def test_source_names_that_equal_ours_do_no_harm():
    source = parse(
        """g (float[N, 3] duac_filter_0) => (float[N, 3] duac_Mul) {
            duac_seed = MatMul (duac_filter_0, duac_constant)
            duac_pool = Relu (duac_seed)
            duac_Mul = MatMul (duac_pool, duac_constant)
        }""",
        duac_constant=normal(3, 3),
        unused=normal(50, 50),
    )
    ir, x = replicated(source, 10**12), normal(2, 3)
    model = duac.export(ir, "seeded")
    np.testing.assert_allclose(
        seeded_draws(model, 1, duac_filter_0=x)[0], run(source, duac_filter_0=x), atol=1e-4
    )
    read = {name for node in model.graph.node for name in node.input}
    assert {tensor.name for tensor in model.graph.initializer} <= read
    assert_export_matches_oracle(replicated(source), duac_filter_0=x)


def test_too_many_explicit_filters_are_refused_with_their_number():
    with pytest.raises(duac.TooLargeError, match=r"20,000,000,000 filters.*--filters seeded"):
        duac.export(replicated(mlp(3, 4, 2), 10**9), "inputs")
