"""The example's cells on the tiles of IBM's aihwkit, beside the accuracy that the compiled model gives.

aihwkit splits the layers into tiles, adds the programming noise and computes the products. It has no stuck
cells of this kind, so those are added to its noise model. Its converters' rounding and noise are off.
"""

import numpy as np
import onnx
import torch
from aihwkit.inference import StateIndependentNoiseModel
from aihwkit.inference.converter.base import BaseConductanceConverter
from aihwkit.nn import AnalogLinear
from aihwkit.simulator.configs import TorchInferenceRPUConfig
from onnx import numpy_helper
from scipy import stats

import duacompiler as duac
from benchmarks.common import ROOT, scratch, table

AT_ZERO, ON, NOISE, TILE, CHIPS = 0.12, 0.0233, 0.05, 128, 1000
SOURCE = ROOT / "examples" / "base.onnx"


class AsProgrammed(BaseConductanceConverter):
    """A tile's weight is one cell's value."""

    g_max = 1.0

    def convert_to_conductances(self, weights: torch.Tensor) -> tuple[list[torch.Tensor], dict]:
        return [weights], {}

    def convert_back_to_weights(self, conductances: list[torch.Tensor], params: dict) -> torch.Tensor:
        return conductances[0]


class Stuck(StateIndependentNoiseModel):
    """`working` counts the cells that worked when the tile was last programmed."""

    def __init__(self, on: float) -> None:
        super().__init__(g_converter=AsProgrammed(), g_max=1.0, prog_coeff=[0.0, NOISE, 0.0])
        self.on, self.working = on, 0

    def apply_programming_noise_to_conductance(self, g_target: torch.Tensor) -> torch.Tensor:
        chance = torch.rand_like(g_target)
        works = chance >= AT_ZERO + self.on
        self.working = int(works.sum())
        return torch.where(works, super().apply_programming_noise_to_conductance(g_target), chance < self.on)


class Layer:
    """The two cells of a pair are in neighboring columns."""

    def __init__(self, name: str, arrays: dict[str, torch.Tensor], on: float) -> None:
        own = {key.removeprefix(f"{name}."): value for key, value in arrays.items()}
        self.own, cells = own, own["cells"].permute(2, 0, 1).flatten(0, 1)
        config = TorchInferenceRPUConfig(noise_model=Stuck(on), drift_compensation=None)
        config.forward.is_perfect = True
        config.mapping.max_input_size = config.mapping.max_output_size = TILE
        self.tiles = AnalogLinear(cells.shape[1], len(cells), bias=False, rpu_config=config).eval()
        self.tiles.set_weights(cells, apply_weight_scaling=False)

    def on_new_chip(self, x: torch.Tensor) -> torch.Tensor:
        own, working = self.own, 0
        for tile in self.tiles.analog_tiles():
            tile.program_weights()
            working += tile.rpu_config.noise_model.working
        center = own.get("center", torch.zeros(x.shape[1])).float()
        currents = self.tiles((x - center)[:, own["rows"]] * own["row_scale"].float())
        gain = own["cells"].numel() / working
        columns = (currents[:, ::2] - currents[:, 1::2]) * own["column_scale"].float() * gain
        return (center @ own["weight"] + own["bias"]).repeat(len(x), 1).index_add(1, own["columns"], columns)


@torch.no_grad()
def on_tiles(x: np.ndarray, on: float) -> np.ndarray:
    """The logits of each chip."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(SOURCE).graph.initializer}
    arrays = {
        key: torch.tensor(value) for key, value in (stored | dict(np.load(scratch("cells.npz")))).items()
    }
    *hidden, last = (Layer(f"dense{k}", arrays, on) for k in (1, 2, 3))

    def chip(h: torch.Tensor) -> np.ndarray:
        for layer in hidden:
            h = layer.on_new_chip(h).relu()
        return last.on_new_chip(h).numpy()

    return np.array([chip(torch.tensor(x)) for _ in range(CHIPS)])


def run() -> None:
    torch.manual_seed(0)
    x, labels = np.load(SOURCE.with_name("digits.npz"))["pixels"], np.load(SOURCE.with_name("labels.npy"))
    faults = {"drop_rate": AT_ZERO, "stuck_on": ON, "noise": NOISE, "levels": 32, "tile": f"{TILE}x{TILE}"}
    compiled = duac.compile(SOURCE, data=x, agreement=0.93, counts=scratch("cells.npz"), **faults)
    logits = {
        "The compiled model": duac.run(compiled.model, data=x, draws=CHIPS)["logits"],
        "aihwkit": on_tiles(x, ON),
        "aihwkit, twice the cells stuck on": on_tiles(x, 2 * ON),
    }
    found = {name: 100 * (y.argmax(-1) == labels).mean(axis=1) for name, y in logits.items()}
    ours = found["The compiled model"]
    gaps = {name: stats.ttest_ind(a, ours, equal_var=False).statistic for name, a in found.items()}
    table(
        ["Chips run by", "Mean accuracy", "5th percentile", "Gap in standard errors"],
        (
            [
                name,
                f"{a.mean():.2f}% ± {stats.sem(a):.2f}",
                f"{np.quantile(a, 0.05):.1f}%",
                f"{gaps[name]:.1f}",
            ]
            for name, a in found.items()
        ),
    )
    if abs(gaps["aihwkit"]) > 3.3:
        raise SystemExit("The accuracies differ by more than sampling error.")
