"""Crossbars, grids, intervals of rates and a loss of accuracy, through the command line."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy import stats

from tests.chips import Chips, Fab, Source, layer_names
from tests.networks import mlp, normal, parse, run, seeded_draws, session
from tests.oracles import filter_layout

CROSSBAR = "--drop-rate", 0.1, "--stuck-on", 0.02, "--noise", 0.05, "--levels", 16


def one_layer(header, body, **tensors):
    return parse(f"net {header} {{ {body} }}", **tensors)


def recurrent(op, gates, directions):
    direction = "bidirectional" if directions == 2 else "forward"
    return one_layer(
        "(float[N, 3, 2] x) => (float[N, ?, 3] y)",
        f"""t = Transpose <perm = [1, 0, 2]> (x)
        [rnn] all, last = {op} <hidden_size = 3, direction = "{direction}"> (t, w, r)
        y = Transpose <perm = [1, 0, 2]> (last)""",
        w=normal(directions, 3 * gates, 2) / 2,
        r=normal(directions, 3 * gates, 3) / 2,
    )


IMAGES = "(float[N, 4, 3, 3] x) => (float[N, ?, ?, ?] y)"
# A model, its rows, and the groups, inputs and outputs of each of its matrices.
LAYERS = {
    "dense": (mlp(5, 7, 3), normal(500, 5), [(1, 5, 7), (1, 7, 3)]),
    "grouped": (
        one_layer(IMAGES, "[c] y = Conv <group = 2, pads = [1, 1, 1, 1]> (x, k)", k=normal(6, 2, 2, 2)),
        normal(500, 4, 3, 3),
        [(2, 8, 3)],
    ),
    "transposed": (
        one_layer(IMAGES, "[c] y = ConvTranspose <group = 2, strides = [2, 2]> (x, k)", k=normal(4, 3, 2, 2)),
        normal(500, 4, 3, 3),
        [(2, 2, 12)],
    ),
    "lstm": (recurrent("LSTM", 4, 2), normal(500, 3, 2), [(1, 2, 24), (2, 3, 12)]),
    "gru": (recurrent("GRU", 3, 1), normal(500, 3, 2), [(1, 2, 9), (1, 3, 9)]),
    "embedding": (
        one_layer(
            "(int64[N, 4] x) => (float[N, 4, 5] y)", "[table] y = Gather (words, x)", words=normal(20, 5)
        ),
        np.random.default_rng(0).integers(20, size=(500, 4)),
        [(1, 20, 5)],
    ),
}


@pytest.fixture
def compiled(duac_cli):
    """Compiles to out.onnx and counts.npz, and gives the report."""

    def call(model, rows, *options):
        onnx.save(model, "source.onnx")
        np.save("rows.npy", rows)
        files = "--data", "rows.npy", "-o", "out.onnx", "--counts", "counts.npz", "--report", "report.json"
        code, printed = duac_cli("compile", "source.onnx", *files, "--draws", 200, *options)
        assert code == 0, printed
        return json.loads(Path("report.json").read_text())

    return call


def within_delta(failed, delta=0.05):
    return stats.binomtest(int(np.sum(failed)), len(failed), delta, "greater").pvalue > 1e-3


def rectangles():
    """The groups, rows and columns of each layer in counts.npz."""
    arrays = np.load("counts.npz")
    shapes = (arrays[f"{name}.cells"].shape for name in layer_names(arrays))
    return [(math.prod(shape[:-3]), *shape[-2:]) for shape in shapes]


def tiles(height, width):
    return sum(g * math.ceil(r / height) * math.ceil(2 * c / width) for g, r, c in rectangles())


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_holds_on_a_crossbar(compiled, kind):
    model, rows, matrices = LAYERS[kind]
    report = compiled(model, rows[32:], *CROSSBAR, "--epsilon", "20%", "--filters", "seeded")
    arrays, found = np.load("counts.npz"), rectangles()
    lines = [
        [arrays[f"{name}.{line}"].max() + 1 for line in ("rows", "columns")] for name in layer_names(arrays)
    ]
    assert [(groups, *ends) for (groups, _, _), ends in zip(found, lines, strict=True)] == matrices
    assert report["edges"] == sum(map(math.prod, found))
    errors = np.abs(seeded_draws("out.onnx", 200, x=rows[:32]) - run(model, x=rows[:32]))
    errors, epsilon = errors.reshape(200, -1).max(axis=1), report["epsilon"]["y"]
    assert within_delta(errors > epsilon)
    assert not within_delta(errors > report["passing_epsilon"]["y"] / 3)


@pytest.mark.parametrize(("kind", "tile"), [("dense", (32, 16)), ("grouped", (24, 15))])
def test_tiles_are_counted_and_minimized(compiled, kind, tile):
    model, rows, _ = LAYERS[kind]
    assert compiled(model, rows, *CROSSBAR, "--epsilon", "20%").get("tiles") is None
    untiled = tiles(*tile)
    report = compiled(model, rows, *CROSSBAR, "--epsilon", "20%", "--tile", "{}x{}".format(*tile))
    assert report["tiles"] == tiles(*tile) <= untiled


def test_copies_repeat_each_row(compiled):
    model, rows, _ = LAYERS["dense"]
    assert compiled(model, rows, *CROSSBAR, "--copies", 3)["edges"] == 3 * (5 * 7 + 7 * 3)
    assert rectangles() == [(1, 15, 7), (1, 21, 3)]


def test_a_grid_is_an_ordinary_wider_network(compiled):
    model, rows, _ = LAYERS["dense"]
    report = compiled(
        model, rows, "--layout", "grid", "--drop-rate", 0.2, "--epsilon", "20%", "--filters", "mean"
    )
    arrays, graph = np.load("counts.npz"), onnx.load("out.onnx").graph
    shapes = [(len(arrays[f"dense{k}.rows"]), len(arrays[f"dense{k}.columns"])) for k in (1, 2)]
    assert report["edges"] == sum(map(math.prod, shapes)) > report["source_edges"]
    assert {*map(frozenset, shapes)} <= {frozenset(tensor.dims) for tensor in graph.initializer}
    assert {node.op_type for node in graph.node} <= {"Sub", "Gather", "Gemm", "Tanh", "Identity"}
    np.testing.assert_allclose(run("out.onnx", x=rows), run(model, x=rows), atol=1e-4)


def failures(model, rows, epsilon, rates, count=150):
    """Of the `inputs` export in out.onnx, under masks with one rate for each of its filter inputs."""
    loaded, rng, wanted = session("out.onnx"), np.random.default_rng(0), run(model, x=rows)
    inputs, failed = list(zip(filter_layout(onnx.load("out.onnx")), rates, strict=True)), []
    for _ in range(count):
        masks = {e["name"]: (rng.random(e["size"]) >= rate).astype(np.float32) for e, rate in inputs}
        batch = rng.choice(len(rows), 32, replace=False)
        failed.append(np.abs(loaded.run(None, masks | {"x": rows[batch]})[0] - wanted[batch]).max() > epsilon)
    return failed


@pytest.mark.parametrize("how", [(), ("--scheme", "node-dropout"), ("--layout", "grid")], ids=str)
def test_an_interval_holds_at_its_ends_and_between(compiled, how):
    model, rows, _ = LAYERS["dense"]
    options, unseen = (*how, "--epsilon", "15%", "--filters", "inputs"), normal(300, 5)
    report = compiled(model, rows, "--drop-rate", "0.3..0.6", *options)
    assert any("gain" in part for part in report["assumed_reliable"])
    epsilon = report["epsilon"]["y"]
    for rate in (0.3, 0.45, 0.6):
        assert within_delta(failures(model, unseen, epsilon, [rate, rate]))
    compiled(model, rows, "--drop-rate", 0.6, *options)
    assert not within_delta(failures(model, unseen, epsilon, [0.3, 0.3]))


def test_each_layer_can_have_its_own_interval(compiled):
    model, rows, _ = LAYERS["dense"]
    rates = "--drop-rate", "dense1=0.05..0.2", "--drop-rate", "dense2=0.4..0.7"
    epsilon = compiled(model, rows, *rates, "--epsilon", "15%", "--filters", "inputs")["epsilon"]["y"]
    for corner in ((0.05, 0.4), (0.05, 0.7), (0.2, 0.4), (0.2, 0.7)):
        assert within_delta(failures(model, normal(300, 5), epsilon, corner))
    assert not within_delta(failures(model, normal(300, 5), epsilon, (0.7, 0.7)))


def test_the_loss_of_accuracy_holds_on_unseen_rows(compiled):
    model, rows = mlp(5, 7, 3, seed=1), normal(4000, 5)
    labels = (run(model, x=rows) + normal(4000, 3) / 10).argmax(-1)
    np.save("labels.npy", labels[:2000])
    compiled(model, rows[:2000], *CROSSBAR, "--labels", "labels.npy", "--accuracy-loss", 4)

    def mean_loss(fab):
        chips = Chips(Source(model), dict(np.load("counts.npz")), fab)
        return chips.losses(rows[2000:], labels[2000:], 60).mean()

    assert 0 < mean_loss(Fab(0.1, 0.02, 0.05)) < 4 < mean_loss(Fab(0.3, 0.2, 0.05))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--drop-rate 0.6..0.4", "--drop-rate"),
        ("--drop-rate 0.4..1", "--drop-rate"),
        ("--drop-rate 0.4..", "--drop-rate"),
        ("--drop-rate 0.1..0.2..0.3", "--drop-rate"),
        ("--drop-rate nowhere=0.1..0.2", "nowhere"),
        ("--drop-rate 0.1..0.2 --prove", "exact --drop-rate"),
        ("--stuck-on 0.03..0.01", "--stuck-on"),
        ("--stuck-on nan", "--stuck-on"),
        ("--stuck-on 0.5 --drop-rate 0.2..0.5", "one way at most"),
        ("--stuck-on 0.5 --drop-rate dense1=0.6", "one way at most"),
        ("--stuck-on 0.01 --scheme node-dropout", "--scheme"),
        ("--noise -0.1", "--noise"),
        ("--noise 0.1 --layout free", "--layout free"),
        ("--levels 1", "--levels"),
        ("--levels 2.5", "--levels"),
        ("--levels 4 --topology tree", "--topology"),
        ("--tile 128", "--tile"),
        ("--tile 0x128", "--tile"),
        ("--layout grid --scheme node-dropout", "--layout grid"),
        ("--accuracy-loss 1", "--labels"),
        ("--accuracy-loss 0", "--accuracy-loss"),
        ("--accuracy-loss 1 --epsilon 1", "--epsilon"),
    ],
)
def test_a_bad_option_is_named(duac_cli, options, cause):
    onnx.save(LAYERS["dense"][0], "source.onnx")
    code, printed = duac_cli("compile", "source.onnx", "-o", "out.onnx", *options.split())
    assert code == 2 and cause in printed, printed
    assert not Path("out.onnx").exists()
