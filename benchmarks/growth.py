"""Growth by model, scheme, drop rate and contract. Writes the first table of docs/growth.md."""

import statistics
from collections.abc import Iterator

import duacompiler as duac
from benchmarks.common import manifest, real_model, write_table

COLUMNS = {
    "Dropconnect 0.5, ε": {},
    "Dropconnect 0.1, ε": {"drop_rate": 0.1},
    "Dropconnect 0.2, agreement 0.99": {"drop_rate": 0.2, "agreement": 0.99, "epsilon": None},
    "Node dropout 0.5, ε": {"scheme": "node-dropout"},
    "Node dropout 0.5, max merge": {"scheme": "node-dropout", "merge": "max"},
    "Dropconnect 0.5, ε, proved": {"prove": True},
}


def rows() -> Iterator[list[str]]:
    savings = []
    for name, entry in manifest().items():
        if sizing := entry.get("sizing"):
            path, data = real_model(name)
            box = entry["inputs"]["low"], entry["inputs"]["high"]
            usual = {"data": data, "epsilon": sizing["epsilon"]}
            asked = (usual | more | {"range": box if "prove" in more else None} for more in COLUMNS.values())
            growths = [duac.compile(path, **options).report.growth for options in asked]
            savings.append(sizing["uniform_copies"] / growths[0])
            shown = [f"{g:.1e}" if g >= 1e7 else f"{float(f'{g:.3g}'):,.10g}" for g in growths]
            yield [f"`{name}`", str(sizing["epsilon"]), f"{savings[-1]:.1f}×", *shown]
    yield ["Geometric mean", "", f"**{statistics.geometric_mean(savings):.1f}×**", *[""] * len(COLUMNS)]


def run() -> None:
    write_table(["Model", "ε", "Saving", *COLUMNS], rows())
