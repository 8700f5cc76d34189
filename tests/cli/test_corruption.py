"""Damaged copies of our own files end in an exit code, never in an unforeseen error."""

import io
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.networks import mlp, normal, residual_cnn

QUICK = "--delta 0.5 --confidence 0.5 --batch 1 --draws 2"
COMMANDS = {
    "m.onnx": f"compile bad.onnx --copies 2 {QUICK} -o out.onnx",
    "cnn.onnx": "opt bad.onnx --pass edge-replication -o out.onnx",
    "done.onnx": "verify m.onnx bad.onnx --draws 2",
    "m.ir": "opt bad.ir -o out.onnx",
    "x.npy": "run done.onnx --data bad.npy -o out.npz",
    "x.csv": "run done.onnx --data bad.csv -o out.npz",
    "table.npy": "boltzmann bad.npy -o out.onnx",
    "table.csv": "boltzmann bad.csv -o out.onnx",
    "terms.json": "boltzmann bad.json -o out.onnx --qubo out.json",
    "terms.ir": "opt bad.ir --pass pairwise-reduction -o out.onnx",
}


def damaged(content, rng):
    data, at = bytearray(content), rng.integers(len(content))
    match rng.integers(6):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.integers(1, 9)]
        case 2:
            data[at:at] = rng.bytes(rng.integers(1, 9))
        case 3:
            data[at] = rng.integers(256)
        case _:
            digits = [k for k, byte in enumerate(data) if byte < 24 or chr(byte).isdigit()]
            data[rng.choice(digits)] ^= 1 << rng.integers(3)
    return bytes(data)


def damaged_inside(content, rng):
    """An archive whose checksums are right, but one of whose members is damaged."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(result, "w") as target:
        victim = rng.choice(source.namelist()) if rng.random() < 0.3 else "model.json"
        for name in source.namelist():
            target.writestr(name, damaged(source.read(name), rng) if name == victim else source.read(name))
    return result.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_hundred_damaged_copies(duac_cli, name, seed=0):
    onnx.save(mlp(2, 2, 2), "m.onnx")
    onnx.save(residual_cnn(11), "cnn.onnx")
    np.save("x.npy", normal(3, 2))
    np.save("table.npy", np.arange(1.0, 9))
    Path("x.csv").write_text("a,b\n0.5,1\n-2,3e-1\n")
    Path("table.csv").write_text("a,b,c,count\n0,1,1,4\n1,1,1,9\n1,0,0,2\n")
    Path("terms.json").write_text('{"vartype": "SPIN", "energy": [[["a", "b", "c"], 1.5], [["c"], -2]]}')
    for command in (
        f"compile m.onnx --copies 3 --epsilon 9 {QUICK} -o done.onnx",
        "opt m.onnx --pass edge-replication:copies=2,topology=tree --pass copy-averaging -o m.ir",
        "boltzmann terms.json --save-ir terms.ir",
    ):
        assert duac_cli(*command.split())[0] == 0
    rng, content, codes = np.random.default_rng(seed), Path(name).read_bytes(), Counter()
    for copy in range(100):
        damage = damaged_inside if name.endswith(".ir") and copy % 4 else damaged
        Path("bad" + Path(name).suffix).write_bytes(damage(content, rng))
        code, printed = duac_cli(*COMMANDS[name].split())
        assert "duac: unexpected" not in printed
        codes[code] += 1
    assert set(codes) <= {0, 1, 2} and codes[2]
