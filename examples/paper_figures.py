"""Redraws Figures 1 to 4 and Example 5 of Manita et al. (2022), and plots edges against ε for all methods.

Usage: python examples/paper_figures.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from matplotlib.figure import Figure
from onnx import helper, numpy_helper
from scipy.optimize import curve_fit
from scipy.special import expit

import duacompiler as duac

X = np.linspace(-10, 10, 401, dtype=np.float32)[:, None]
TRUTH = np.sin(X + 3) * np.exp(-np.abs(X - 3))
METHODS = {
    "shared": {},
    "shared, first layer precomposed": {"first_layer": "precompose"},
    "layered": {"topology": "layered"},
    "tree": {"topology": "tree"},
    "subsets": {"method": "subsets"},
}


def one_hidden_layer(activation: str, w: list[float], b: list[float], c: list[float]) -> onnx.ModelProto:
    """x ↦ Σ c·σ(w·x + b)."""
    arrays = {"w": np.array([w]), "b": np.array(b), "c": np.array([c]).T}
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["z"], "hidden"),
        helper.make_node(activation, ["z"], ["h"]),
        helper.make_node("MatMul", ["h", "c"], ["y"], "output"),
    ]
    ports = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 1])] for name in "xy")
    tensors = [numpy_helper.from_array(a.astype(np.float32), name) for name, a in arrays.items()]
    graph = helper.make_graph(nodes, "one_hidden_layer", *ports, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def cybenko_network() -> onnx.ModelProto:
    """Two sigmoid units, fitted to the paper's target function."""

    def network(x: np.ndarray, *p: float) -> np.ndarray:
        return p[4] * expit(p[0] * x + p[2]) + p[5] * expit(p[1] * x + p[3])

    limits = np.repeat([5, 15, 0.6], 2)  # Large output weights that cancel would fit no better, and be noisy.
    fitted, _ = curve_fit(
        network, X.ravel(), TRUTH.ravel(), [2, 2, -3, -6, -0.4, 0.4], bounds=(-limits, limits)
    )
    return one_hidden_layer("Sigmoid", *fitted.reshape(3, 2).tolist())


def draws(model: duac.Model, count: int, filters: str = "seeded") -> np.ndarray:
    """A column for each draw."""
    session = ort.InferenceSession(duac.export(model, filters).SerializeToString())
    seeds = ({"duac_seed": np.array([k, 0], np.int32)} if filters == "seeded" else {} for k in range(count))
    return np.hstack([session.run(None, {"x": X} | seed)[0] for seed in seeds])


def figures_1_to_4(source: onnx.ModelProto) -> Figure:
    figure = Figure((11, 7.5), layout="constrained")
    one, two, three, four = figure.subplots(2, 2).flat
    base = draws(duac.load(source), 1, "mean")
    one.plot(X, TRUTH, "k:", label="target ζ")
    one.set_title("Figure 1: a Cybenko network with two units")

    # As in the paper, only the two weights on the input have filters, which makes four subsets.
    expanded = duac.opt(source, drop_rate={"output": 0}, passes=[duac.SubsetExpansion(literal=True)])
    (ensemble,) = expanded.network.nodes
    for term, kept in enumerate(ensemble.masks["hidden"]):
        alone = {"coefficients": ensemble.coefficients[[term]], "counts": ensemble.counts[[term]]}
        part = expanded.with_nodes([ensemble.replace(**alone, masks={"hidden": kept[None]})])
        subset = ", ".join(f"w{k + 1}" for k in np.flatnonzero(kept))
        two.plot(
            X, draws(part, term + 3)[:, -1], lw=1, label=f"U = {{{subset}}}, a = {alone['coefficients'][0]:g}"
        )
    two.set_title("Figure 2: one draw of each of the four terms")

    for copies in (4, 64, 4096):
        three.plot(X, draws(duac.CopyAveraging(copies=copies)(expanded), 1), lw=1, label=f"M = {copies}")
    three.set_title("Figure 3: the mean of M independent copies")

    four.fill_between(X.ravel(), base.ravel() - 0.1, base.ravel() + 0.1, color="0.85", label="ε = 0.1")
    four.plot(X, draws(duac.CopyAveraging(copies=256)(expanded), 20), "r", lw=0.5)[0].set_label("20 draws")
    four.set_title("Figure 4: approximation in probability, M = 256")
    for axes in (one, two, three, four):
        axes.plot(X, base, "k", label="network Ψ")
        axes.legend(fontsize="small")
    return figure


def example_5() -> Figure:
    source = one_hidden_layer("Relu", [1], [-1], [1])
    averaged = duac.opt(source, passes=[duac.SubsetExpansion(), duac.CopyAveraging(copies=1000)])
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(X, draws(averaged, 10), "r", lw=0.5)[0].set_label(
        "draws of the mean of 1,000 × 4 f₁ relu(f₂x − 1)"
    )
    axes.plot(X, draws(duac.load(source), 1, "mean"), "k", label="relu(x − 1)")
    axes.plot(X, draws(averaged, 1, "mean"), "b--", label="mean mode: 2 relu(x/2 − 1)")
    axes.set(xlim=(-1, 4), ylim=(-0.2, 3.2), title="Example 5: subset expansion does not keep mean mode")
    axes.legend()
    return figure


def edges_against_epsilon(source: onnx.ModelProto, epsilons: tuple[float, ...]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    cases = METHODS | {"node dropout, max merge": {"scheme": "node-dropout", "merge": "max"}}
    for (name, options), marker in zip(cases.items(), "o^sxdv", strict=True):
        reports = [duac.compile(source, epsilon=e, range=(-10, 10), **options).report for e in epsilons]
        axes.loglog(epsilons, [report.edges for report in reports], marker=marker, label=name)
    axes.set(xlabel="ε", ylabel="droppable edges", title="The network of Figure 1, at a drop rate of 0.5")
    axes.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
    folder.mkdir(exist_ok=True)
    network = cybenko_network()
    figures_1_to_4(network).savefig(folder / "figures_1_to_4.png")
    example_5().savefig(folder / "example_5.png")
    edges_against_epsilon(network, (0.2, 0.1, 0.05)).savefig(folder / "edges_against_epsilon.png")
    print(f"Wrote three pictures to {folder}")
