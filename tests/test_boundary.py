"""The API raises DuacError, and the command exits with 1 only for a contract."""

import inspect
import os
import pickle
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import duacompiler as duac
from duacompiler.checking.trial import Trial
from duacompiler.cli.main import main
from tests.networks import mlp

SOURCE = mlp(4, 8, 2)
FUNCTIONS = [name for name in duac.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("wrong", [None, 3, object()], ids=["None", "3", "object"])
def test_every_function_refuses_wrong_arguments(name, wrong):
    function = getattr(duac, name)
    parameters = inspect.signature(function).parameters.values()
    count = sum(p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters)
    for arguments in ([], [wrong] * count):
        with pytest.raises(duac.DuacError) as caught:
            list(function(*arguments))
        assert "unexpected" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: duac.compile(3), "expected model to be str or PathLike or ModelProto or Model, not int"),
        (lambda: duac.compile("absent.onnx"), "absent.onnx"),
        (lambda: duac.compile(SOURCE, data=object()), "expects data of shape"),
        (lambda: duac.compile(SOURCE, data=[[1, 2, 3, 4], [1]]), "rows of equal length"),
        (lambda: duac.compile(SOURCE, executor=4), "expected a concurrent.futures.Executor"),
        (lambda: duac.EdgeReplication(copies=0), "EdgeReplication: copies"),
        (lambda: duac.EdgeReplication(3), "by name"),
        (lambda: duac.EdgeReplication(copies=2)(SOURCE), "expected model to be Model"),
        (lambda: duac.EdgeReplication(copies=2).replace(copys=3), "copys"),
        (lambda: setattr(duac.EdgeReplication(copies=2), "copies", 3), "immutable"),
        (lambda: duac.Independent(drop_rate=2), "Independent: a drop rate"),
        (lambda: duac.quadratize({("a", "b"): 1}).complete({"a": 1}), "no value for 'b'"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(duac.DuacError, match=message):
        call()


def test_functions_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(duac.compile)) is duac.compile


def test_no_numpy_warning_gets_out_of_the_caller_or_a_worker(monkeypatch):
    compiled, run = duac.compile(SOURCE, epsilon="5%").model, Trial.run

    def noisy(*given):
        np.log(np.zeros(1)), np.mean([])
        return run(*given)

    monkeypatch.setattr(Trial, "run", noisy)
    with warnings.catch_warnings(record=True, action="always") as seen, ThreadPoolExecutor(2) as executor:
        filters = list(warnings.filters)
        assert duac.from_theta([0, 1e9])[1] == np.inf
        duac.verify(SOURCE, compiled, draws=100, executor=executor)
        assert (seen, warnings.filters) == ([], filters)


@pytest.mark.parametrize(
    ("name", "message"), [("loop", "symbolic links"), ("loop/m.onnx", "symbolic links"), ("\udcff", "UTF-8")]
)
@pytest.mark.parametrize("command", ["compile m.onnx", "opt m.onnx", "boltzmann p.npy"])
def test_targets_that_cannot_be_named(command, name, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(SOURCE, "m.onnx"), np.save("p.npy", [1, 2]), os.symlink("loop", "loop")
    assert main([*command.split(), "-o", name]) == 2
    assert message in capsys.readouterr().err and len(os.listdir()) == 3


def test_an_unforeseen_error_is_exit_2(monkeypatch, capsys):
    monkeypatch.setattr(duac, "inspect", lambda _: 1 / 0)
    assert main(["inspect", "m.onnx"]) == 2
    assert capsys.readouterr().err == "duac: unexpected ZeroDivisionError: division by zero\n"


STOPPED = """
import signal, sys
from pathlib import Path
from duacompiler.files import staged
signal.signal(int(sys.argv[2]), signal.SIG_DFL)
with staged() as staging, staging.open(Path(sys.argv[1])) as stream:
    stream.write(b"later")
    signal.raise_signal(int(sys.argv[2]))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_process_and_leaves_no_draft(number, tmp_path):
    (tmp_path / "result").write_text("earlier")
    ended = subprocess.run(
        [sys.executable, "-c", STOPPED, tmp_path / "result", str(number.value)], check=False
    )
    assert ended.returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result": "earlier"}
