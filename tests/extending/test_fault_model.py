"""A fault model that the package does not know, sized, exported and checked."""

import numpy as np
from onnx import numpy_helper

import duacompiler as duac
from tests.networks import mlp, normal


class Fading(duac.FaultModel):
    """A copy is dead, or at half its strength, or whole."""

    dead: float
    faded: float

    def outcomes(self):
        return np.array([0, 0.5, 1]), np.array([self.dead, self.faded, 1 - self.dead - self.faded])


def oracle(source, arrays, x, rng, chances):
    """Draws of the explicit network in NumPy, from its counts alone. Each row gets its own draw."""
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.graph.initializer}
    for k in (1, 2):
        weight, copies = tensors[f"w{k}"], arrays[f"dense{k}.copies"]
        states = rng.multinomial(copies, chances, (len(x), *copies.shape))
        drawn = arrays[f"dense{k}.value"] * (states @ [0, 0.5, 1])
        weight, drawn = (weight, drawn) if k == 1 else (weight.T, drawn.swapaxes(1, 2))
        center = arrays.get(f"dense{k}.center", np.zeros(len(weight)))
        x = np.einsum("ni,nio->no", x - center, drawn) + center @ weight + tensors[f"b{k}"]
        x = np.tanh(x) if k == 1 else x
    return x


def test_a_new_fault_model_is_sized_exported_and_checked(tmp_path):
    source, data, rng = mlp(4, 6, 2), normal(900, 4), np.random.default_rng(0)
    law, counts = Fading(dead=0.1, faded=0.3), tmp_path / "counts.npz"
    compiled = duac.compile(source, data=data, epsilon=0.05, faults=law, counts=counts, draws=400)
    assert compiled.passed and duac.verify(source, compiled.model, data=normal(500, 4, seed=1)).passed

    def errors(x, chances):
        exact = duac.interpret(duac.load(source), {"x": x})["y"]
        return oracle(source, dict(np.load(counts)), x, rng, chances) - exact

    # The contract holds in the oracle, with no great waste, and not on hardware with more faults.
    new = normal(4000, 4, seed=2)
    worst = np.abs(errors(new, [0.1, 0.3, 0.6])).max(axis=1)
    assert np.mean(worst > 0.05) < 0.05 < np.mean(worst > 0.0125)
    assert np.mean(np.abs(errors(new, [0.2, 0.3, 0.5])).max(axis=1) > 0.05) > 0.2

    # The export has the oracle's law, tails included.
    exact = duac.interpret(duac.load(source), {"x": new[:1]})["y"]
    exported = duac.run(compiled.model, data=new[:1], draws=3000)["y"][:, 0] - exact
    expected = errors(np.repeat(new[:1], 20000, axis=0), [0.1, 0.3, 0.6])
    found, wanted = (np.quantile(e, [0.01, 0.5, 0.99], axis=0) for e in (exported, expected))
    assert np.all(np.abs(found - wanted) < 0.25 * expected.std(axis=0))
