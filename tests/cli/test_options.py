import pytest

from duacompiler import DuacError
from duacompiler.options import keywords, networks
from duacompiler.options.boltzmann import BoltzmannOptions


@pytest.mark.parametrize(
    ("typed", "declared"),
    [
        (keywords.CompileKeywords, networks.CompileOptions),
        (keywords.VerifyKeywords, networks.VerifyOptions),
        (keywords.RunKeywords, networks.DrawOptions),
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
    with pytest.raises(DuacError, match="can only mark layers reliable"):
        networks.CompileOptions(faults=object(), drop_rate=rate)
    assert networks.CompileOptions(faults=object(), drop_rate="fc1=0").drop_rate.by_layer == {"fc1": 0}


def test_a_construction_of_ones_own_excludes_the_options_of_ours():
    with pytest.raises(DuacError, match="--topology tree cannot take effect with construction="):
        networks.CompileOptions(construction=object(), topology="tree")
