"""Long requests say their cost first, and past the limit do no work."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duacompiler as duac
from duacompiler.checking import cost
from duacompiler.checking.comparator import Comparator
from duacompiler.checking.row_source import RowSource
from duacompiler.cli.main import main
from tests.networks import mlp

SOURCE = mlp(6, 40, 2)
ROWS = np.random.default_rng(3).uniform(-1, 1, (400, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def compiled():
    return duac.compile(SOURCE, draws=100, epsilon="5%").model


@pytest.fixture
def no_work(monkeypatch, compiled):
    monkeypatch.setattr(RowSource, "split", lambda *_, **__: pytest.fail("rows were made"))
    monkeypatch.setattr(Comparator, "check", lambda *_: pytest.fail("the check began"))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"delta": 1e-7}, "raise --delta"),
        ({"batch": 10**6, "draws": 10**4}, "lower --batch"),
        ({"draws": 10**9}, "lower --draws"),
        ({"draws": 10**9, "data": ROWS}, "1,000,000,000 draws of 32 rows"),
        ({"draws": 10**9, "data": ROWS, "agreement": 0.9}, "--scheduler"),
        ({"draws": 10**5, "max_hours": 0.001}, "limit of 4 seconds"),
    ],
)
def test_a_check_of_hours_is_refused_before_any_work(compiled, no_work, options, remedy):
    for call in (lambda: duac.compile(SOURCE, **options), lambda: duac.verify(SOURCE, compiled, **options)):
        with pytest.raises(duac.TooLargeError, match=rf"(?=.*{remedy}).*would take about .*--max-hours \d"):
            call()


def test_each_corner_counts(no_work):
    with pytest.raises(duac.TooLargeError, match="2,000,000,000 draws"):
        duac.compile(SOURCE, drop_rate="0.1..0.2", draws=10**9)


def test_too_few_rows_are_named_before_the_cost():
    with pytest.raises(duac.DuacError, match="the data have 400 distinct"):
        duac.compile(SOURCE, data=ROWS, delta=1e-8)


def test_a_dry_run_pays_for_no_draws():
    assert duac.compile(SOURCE, draws=10**8, copies=10, dry_run=True).file is None


@pytest.mark.parametrize("allowed", [{"max_hours": 1000}, {"executor": ThreadPoolExecutor(1)}])
def test_an_allowed_check_says_its_cost_and_then_starts(compiled, no_work, caplog, allowed):
    with pytest.raises(pytest.fail.Exception, match="rows were made"):
        duac.verify(SOURCE, compiled, draws=10**8, **allowed)
    assert "100,000,000 draws of 32 rows would take about" in caplog.text


def test_usual_requests_say_nothing(compiled, caplog):
    assert duac.verify(SOURCE, compiled).passed
    duac.run(compiled, data=ROWS, draws=20)
    assert not caplog.text


def test_a_long_run_is_refused_and_writes_nothing(compiled, tmp_path, capsys):
    (tmp_path / "m.onnx").write_bytes(compiled.SerializeToString())
    np.save(tmp_path / "x.npy", ROWS[:1])
    files = [tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "-o", tmp_path / "y.npz"]
    assert main(["run", *map(str, files), "--draws", "1000000000"]) == 2
    assert "running 1,000,000,000 draws would take about" in capsys.readouterr().err
    assert not (tmp_path / "y.npz").exists()


@given(st.floats(3601, 1e12))
def test_the_limit_that_a_refusal_offers_is_enough(seconds):
    with pytest.raises(duac.TooLargeError) as refusal:
        cost.announce("it", seconds, "ask for less", None)
    cost.announce("it", seconds, "ask for less", float(str(refusal.value).split()[-1]))
