"""Draws the README's figure: the area of a crossbar for examples/base.onnx, by the share of stuck cells.

Each point is a compile that passed its check, and is also printed. Needs the `examples` extra.
"""

import bisect
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import duacompiler as duac

HERE = Path(__file__).parent
STUCK = (0.02, 0.05, 0.1, 0.2, 0.3)  # A fifth of these cells are stuck on, and the others at zero.
MOST_COPIES = 2048


def compiled(stuck: float, **options):
    faults = {"drop_rate": 0.8 * stuck, "stuck_on": 0.2 * stuck, "noise": 0.05, "levels": 32}
    return duac.compile(HERE / "base.onnx", data=HERE / "digits.npz", epsilon="5%", **faults, **options)


def uniform(stuck: float) -> float:
    """The fewest copies that pass, if all weights have the same number."""

    def passes(copies: int) -> bool:
        try:
            return bool(compiled(stuck, copies=copies).passed)
        except duac.ContractError:
            return False

    fewest = bisect.bisect_left(range(MOST_COPIES), True, lo=1, key=passes)
    return compiled(stuck, copies=fewest).report.growth


METHODS = {
    "uniform copies": uniform,
    "sized copies": lambda stuck: compiled(stuck).report.growth,
    "repair": lambda stuck: compiled(stuck, repair=True).report.growth,
}


def figure(areas: dict[str, list[float]]) -> Figure:
    result = Figure(figsize=(7, 3.4), layout="constrained")
    axes = result.add_subplot(yscale="log", xlabel="stuck cells", ylabel="area, in pairs of cells a weight")
    for label, pairs in areas.items():
        (line,) = axes.plot(STUCK, pairs, marker="o")
        text, end = f"{label}: {pairs[-1]:.3g}", (STUCK[-1], pairs[-1])
        axes.annotate(text, end, xytext=(10, 0), textcoords="offset points", va="center", c=line.get_color())
    axes.set(
        title="The crossbar that keeps a digit classifier's outputs within 5%", xticks=STUCK, ylim=(1, None)
    )
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    return result


if __name__ == "__main__":
    measured = {label: [method(stuck) for stuck in STUCK] for label, method in METHODS.items()}
    print(*(f"{label}: {[round(x, 2) for x in pairs]}" for label, pairs in measured.items()), sep="\n")
    matplotlib.rcParams.update({"svg.hashsalt": "duac", "svg.fonttype": "none"})
    figure(measured).savefig(HERE.parent / "docs" / "area.svg", metadata={"Date": None, "Creator": None})
