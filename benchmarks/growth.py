"""Growth by model, scheme, drop rate and contract. Writes the first two tables of docs/growth.md."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import duacompiler as duac
from benchmarks.common import manifest, real_model, sizing_models, write_table

COLUMNS = {
    "Dropconnect 0.5, ε": {},
    "Dropconnect 0.1, ε": {"drop_rate": 0.1},
    "Dropconnect 0.2, agreement 0.99": {"drop_rate": 0.2, "agreement": 0.99, "epsilon": None},
    "Node dropout 0.5, ε": {"scheme": "node-dropout"},
    "Node dropout 0.5, max merge": {"scheme": "node-dropout", "merge": "max"},
    "Dropconnect 0.5, ε, proved": {"prove": True},
}


def growth_of(path: Path, options: dict) -> float:
    """Infinite where rounding alone puts a proof out of reach."""
    try:
        return duac.compile(path, **options).report.growth
    except duac.DuacError as error:
        if "rounding alone" not in str(error):
            raise
        return math.inf


def shown(growth: float) -> str:
    if growth == math.inf:
        return "refused"
    return f"{growth:.1e}" if growth >= 1e7 else f"{float(f'{growth:.3g}'):,.10g}"


def rows() -> Iterator[list[str]]:
    savings = []
    for name, entry in manifest().items():
        if sizing := entry.get("sizing"):
            path, data = real_model(name)
            box = entry["inputs"]["low"], entry["inputs"]["high"]
            usual = {"data": data, "epsilon": sizing["epsilon"]}
            asked = (usual | more | {"range": box if "prove" in more else None} for more in COLUMNS.values())
            growths = [growth_of(path, options) for options in asked]
            savings.append(sizing["uniform_copies"] / growths[0])
            yield [f"`{name}`", str(sizing["epsilon"]), f"{savings[-1]:.1f}×", *map(shown, growths)]
    yield ["Geometric mean", "", f"**{statistics.geometric_mean(savings):.1f}×**", *[""] * len(COLUMNS)]


def by_seed() -> Iterator[list[str]]:
    for name, entry in sizing_models().items():
        path, data = real_model(name)
        options = {"data": data, "epsilon": entry["sizing"]["epsilon"]}
        growths = [duac.compile(path, seed=seed, **options).report.growth for seed in range(6)]
        least, most = min(growths), max(growths)
        yield [f"`{name}`", f"{least:,.0f}", f"{most:,.0f}", f"{most / least:.2f}×"]


def seeds() -> None:
    write_table(["Model", "Least growth", "Most", "Ratio"], by_seed())


def run() -> None:
    seeds()
    write_table(["Model", "ε", "Saving", *COLUMNS], rows())
