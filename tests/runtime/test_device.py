import onnxruntime as ort
import pytest

import duacompiler as duac
from duacompiler.runtime import resident, runner, session
from duacompiler.runtime.onnx_file import OnnxFile
from tests.networks import mlp, normal

SOURCE, ROWS = mlp(4, 8, 2), normal(300, 4)


def test_rows_gathered_on_the_device_give_the_same_check(monkeypatch):
    """The CPU plays the device here."""
    model = duac.compile(SOURCE, data=ROWS, copies=500).model
    expected, takes, take = duac.verify(SOURCE, model, data=ROWS, draws=100), [], resident.ResidentRows.take
    monkeypatch.setattr(runner, "is_remote", lambda provider: True)
    monkeypatch.setattr(
        resident.ResidentRows, "take", lambda self, rows: takes.append(rows) or take(self, rows)
    )
    assert duac.verify(SOURCE, model, data=ROWS, draws=100) == expected
    assert len(takes) >= 100


def test_operators_left_to_the_cpu_are_named(monkeypatch):
    loaded = ort.SessionOptions()
    loaded.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    monkeypatch.setattr(ort, "SessionOptions", lambda: loaded)
    assert session.Session(OnnxFile.load(mlp(2, 2, last="Erf"))).operators_on_cpu() == ["Erf", "Gemm"]


def test_cuda_gives_the_draws_of_the_cpu():
    try:
        session.require_wrapping("cuda")
    except duac.DuacError as error:
        pytest.skip(str(error))
    compiled = duac.compile(SOURCE, data=ROWS, filters="seeded", provider="cuda")
    on_cpu, on_gpu = (
        duac.run(compiled.model, data=ROWS, draws=3, provider=name)["y"] for name in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-4)
    assert not {"GatherElements", "Sign", "Gemm"} & set(compiled.report.cpu_fallback)
