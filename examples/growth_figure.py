"""Draws the README's figure: what three contracts cost for examples/base.onnx, by drop rate.

Each point is a compile that passed its check. Needs the `examples` extra.
"""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import duacompiler as duac
from duacompiler.options.keywords import CompileKeywords

HERE = Path(__file__).parent
RATES = (0.05, 0.1, 0.2, 0.35, 0.5)
CONTRACTS: dict[str, CompileKeywords] = {
    "--epsilon 1%": {"epsilon": "1%"},
    "--epsilon 5%": {"epsilon": "5%"},
    "--scheme node-dropout\n--merge max": {"scheme": "node-dropout", "merge": "max"},
}


def growth(rate: float, contract: CompileKeywords) -> float:
    options: CompileKeywords = {"data": HERE / "digits.npz", "drop_rate": rate, **contract}
    return duac.compile(HERE / "base.onnx", **options).report.growth


def figure() -> Figure:
    result = Figure(figsize=(7, 3.4), layout="constrained")
    axes = result.add_subplot(yscale="log", xlabel="drop rate", ylabel="edges, over the source's")
    for label, contract in CONTRACTS.items():
        growths = [growth(rate, contract) for rate in RATES]
        (line,) = axes.plot(RATES, growths, marker="o")
        end = RATES[-1], growths[-1]
        axes.annotate(label, end, xytext=(10, 0), textcoords="offset points", va="center", c=line.get_color())
    axes.set(title="The growth of a digit classifier with 2,720 weights", xticks=RATES, ylim=(1, None))
    axes.yaxis.set_major_formatter("{x:,.0f}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    return result


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.hashsalt": "duac", "svg.fonttype": "none"})
    figure().savefig(HERE.parent / "docs" / "growth.svg", metadata={"Date": None, "Creator": None})
