"""What networks cost where each chip is tested and repaired. Writes those tables in docs/growth.md."""

import math
import statistics
from collections.abc import Iterator

import duacompiler as duac
from benchmarks.common import CROSSBAR, digit_models, one_point, real_model, sizing_models, write_table
from duacompiler.ir_schemas.matrices import Matrices

HARSH = CROSSBAR | {"drop_rate": 0.1, "stuck_on": 0.1}
LENET, TILE = "mnist_lenet_300_200_100", 128


def growth_rows(options: dict[str, dict]) -> Iterator[list[object]]:
    growths = []
    for name, own in options.items():
        path, data = real_model(name)
        report = duac.compile(path, data=data, repair=True, **own).report
        growths.append(report.growth)
        yield [f"`{name}`", f"{report.growth:.2f}", f"{report.failures} of {report.draws:,}"]
    yield ["Geometric mean", f"**{statistics.geometric_mean(growths):.2f}**", ""]


def drops() -> None:
    options = {name: {"epsilon": entry["sizing"]["epsilon"]} for name, entry in sizing_models().items()}
    write_table(["Model", "Growth, repaired", "Failed draws"], growth_rows(options))


def crossbars() -> None:
    rows = growth_rows(dict.fromkeys(digit_models(), CROSSBAR | one_point()))
    write_table(["Model", "Pairs a weight, repaired", "Failed chips"], rows)


def harsh_crossbars() -> None:
    rows = growth_rows(dict.fromkeys(digit_models(), HARSH | one_point()))
    write_table(["Model", "Pairs a weight, 10% at zero and 10% on", "Failed chips"], rows)


def tiles() -> None:
    path, data = real_model(LENET)
    shapes = (Matrices.of(edge).shape for edge in duac.edges(duac.load(path).network))
    bare = sum(math.ceil(rows / TILE) * math.ceil(2 * columns / TILE) for _, rows, columns in shapes)
    report = duac.compile(
        path, data=data, repair=True, tile=f"{TILE}x{TILE}", **CROSSBAR | one_point()
    ).report
    row = [f"`{LENET}`", bare, report.tiles, f"{report.failures} of {report.draws:,}"]
    write_table(["Model", "Tiles of the source", "Tiles, repaired", "Failed chips"], [row])


def run() -> None:
    drops()
    crossbars()
    harsh_crossbars()
    tiles()
