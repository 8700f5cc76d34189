import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, so each keeps to one thread.
os.environ |= dict.fromkeys(("ORT_DISABLE_TELEMETRY", "ORT_INTRA_OP_NUM_THREADS", "OMP_NUM_THREADS"), "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """Gives a model of the folder DUAC_MODELS, a file of real inputs if it has some, and its entry."""
    if not (folder := os.environ.get("DUAC_MODELS")):
        pytest.skip("DUAC_MODELS names no folder of real models")
    manifest, scratch = (
        json.loads(Path(folder, "manifest.json").read_text()),
        tmp_path_factory.mktemp("inputs"),
    )

    def find(name):
        data = scratch / f"{name}.npy" if "inputs" in manifest[name] else None
        if data and not data.exists():
            subprocess.run([sys.executable, Path(folder, "inputs.py"), name, data], check=True)
        return Path(folder, f"{name}.onnx").resolve(), data, manifest[name]

    return find


@pytest.fixture
def duac_cli(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and gives its exit code and all that it printed."""
    from duacompiler.cli.main import main

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return call
