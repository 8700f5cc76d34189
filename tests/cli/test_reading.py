"""What a person reads: summaries, help and printed objects."""

import re
from pathlib import Path

import numpy as np
import pytest

import duacompiler as duac
from duacompiler.cli.commands import COMMANDS
from duacompiler.cli.main import main
from duacompiler.reports.summary import summarize

BASE = Path(__file__).parents[2] / "examples" / "base.onnx"


@pytest.fixture(scope="module")
def compiled():
    return duac.compile(BASE, data=BASE.with_name("digits.npz"), copies=9000, epsilon="5%", draws=200)


def test_a_summary_is_a_verdict_and_seven_lines_that_fit_a_terminal(compiled):
    report = compiled.report.replace(output="net.onnx", accuracy=0.97, source_accuracy=0.975)
    verdict, *lines = summarize(report).splitlines()
    assert verdict == "The contract holds (measured)" and max(map(len, lines)) <= 112
    assert " ".join(line.split()[0] for line in lines) == "Promise Inputs Evidence Size Assumes Try Wrote"
    assert "24,480,000 edges, 9,000 times" in lines[3] and "97.00%" in lines[3]
    assert "L2 error" in compiled.summary(verbose=True) and "L2 error" not in compiled.summary()


def test_caveats_join_the_seven_lines(compiled):
    caveats = {"uncovered_outputs": ("flag",), "fixed_inputs": ("gain",), "cpu_fallback": ("Erf",)}
    text = summarize(compiled.report.replace(output="net.onnx", same_source=False, **caveats))
    assert len(text.splitlines()) == 8
    assert all(word in text for word in ("no contract covers 'flag'", "'gain'", "Erf", "differs"))


def test_the_evidence_is_the_weaker_of_the_two_bounds(compiled):
    for batches, rows in ((0.01, 0.04), (0.04, 0.01)):
        report = compiled.report.replace(failure_bound=batches, row_failure_bound=rows)
        assert "is at most 4% (99% confidence)" in summarize(report)


def test_agreement_is_advised_only_where_the_rows_can_show_it(compiled):
    for rows, advised in ((458, False), (459, True)):
        report = compiled.report.replace(independent_rows=rows, agreement=0.999)
        assert ("--agreement 0.99" in summarize(report)) == advised


def test_verbose_gives_the_rest_even_when_the_contract_fails(capsys, tmp_path):
    command = ["compile", str(BASE), "--copies", "1", "--epsilon", "1%", "-o", str(tmp_path / "net.onnx")]
    for more in ([], ["--verbose"]):
        assert main(command + more) == 1
        text = capsys.readouterr().out
        assert text.startswith("The contract was NOT met") and "Would pass  --epsilon" in text
        assert ("L2 error" in text) == bool(more) and "Promise" not in text


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_option_and_ends_with_examples_that_use_them(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options, examples = capsys.readouterr().out.split("examples:\n  duac ")
    typed = [option for option in COMMANDS[command].options.declared().values() if option.cli is not None]
    assert len(re.findall(r"(?m)^  -", options)) == len(typed) + 1
    assert examples.startswith(command) and all(flag in options for flag in re.findall(r"--[\w-]+", examples))


def test_public_objects_print_briefly(compiled):
    edge = next(iter(duac.edges(compiled.ir.network)))
    machine = duac.compile_boltzmann(np.arange(1, 257))
    joint = duac.Joint(table=np.full(256, 1 / 256))
    step = duac.AttachFilters(custom=(duac.CustomFilters(blocks={"dense3": np.arange(16)}, law=joint),))
    things = [
        compiled,
        compiled.ir,
        compiled.report,
        edge,
        edge.filters,
        joint,
        step,
        duac.size_of(compiled.ir).layers,
    ]
    for thing in (*things, machine, machine.qubo, machine.polynomial):
        assert len(str(thing)) < 700 and "array(" not in repr(thing) and "\n" not in repr(thing)
    assert str(duac.size_of(compiled.ir)) == "Size(edges=24480000, filters=24480000)"
    assert "weight=<float32 [64, 32]>" in str(edge)
    assert str(duac.EdgeReplication(copies=3)) == "EdgeReplication(copies=3)"
