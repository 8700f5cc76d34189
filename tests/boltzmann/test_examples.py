import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_network_recovers_b_from_a(capsys):
    runpy.run_path(str(EXAMPLES / "boltzmann_supervised.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(f"{x} * {y} = {x * y} with probability 1.0" in printed for x in range(4) for y in range(4))


def test_a_table_survives_dropconnect(capsys):
    runpy.run_path(str(EXAMPLES / "boltzmann_to_dropconnect.py"), run_name="__main__")
    assert 0 < float(capsys.readouterr().out.split()[-1]) < 0.025
