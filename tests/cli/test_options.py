import ast
from importlib import import_module
from inspect import unwrap
from pathlib import Path

import pytest

import duacompiler
from duacompiler import DuacError, Independent
from duacompiler.options import keywords, networks
from duacompiler.options.boltzmann import BoltzmannOptions


@pytest.mark.parametrize(
    ("typed", "declared"),
    [
        (keywords.CompileKeywords, networks.CompileOptions),
        (keywords.CheckKeywords, networks.CheckOptions),
        (keywords.VerifyKeywords, networks.VerifyOptions),
        (keywords.DrawKeywords, networks.DrawOptions),
        (keywords.RunKeywords, networks.RunOptions),
        (keywords.OptKeywords, networks.OptOptions),
        (keywords.BoltzmannKeywords, BoltzmannOptions),
    ],
)
def test_the_typed_keywords_are_the_declared_options(typed, declared):
    assert typed.__optional_keys__ == set(declared.declared()) and not typed.__required_keys__
    for name, option in declared.declared().items():
        if "Literal" in (hint := typed.__annotations__[name].__forward_arg__):
            assert hint == f"Literal{option.metavar.split('|')} | None"


@pytest.mark.parametrize("rate", [0.5, 0.1, "fc1=0.2", {"fc1": 0, "fc2": 0.3}])
def test_a_fault_model_leaves_no_room_for_a_drop_rate(rate):
    faults = Independent(drop_rate=0.1)
    with pytest.raises(DuacError, match="can only mark layers reliable"):
        networks.CompileOptions(faults=faults, drop_rate=rate)
    assert networks.CompileOptions(faults=faults, drop_rate="fc1=0").drop_rate.by_layer == {"fc1": (0, 0)}


def test_faults_must_be_a_fault_model():
    with pytest.raises(DuacError, match=r"^faults: expected an instance of a FaultModel, not 0\.1"):
        networks.CompileOptions(faults=0.1)


def test_a_construction_of_ones_own_excludes_the_options_of_ours():
    with pytest.raises(DuacError, match="--topology tree cannot take effect with construction="):
        networks.CompileOptions(construction=object(), topology="tree")


def test_type_checkers_see_every_public_name():
    source = ast.parse(Path(duacompiler.__file__).read_text("utf-8"))
    (block, _) = (node for node in source.body if isinstance(node, ast.If))
    seen = {alias.asname: (line.module, alias.name) for line in block.body for alias in line.names}
    assert sorted(seen) == duacompiler.__all__
    for public, (module, name) in seen.items():
        assert unwrap(getattr(duacompiler, public)) is unwrap(getattr(import_module(module), name))
