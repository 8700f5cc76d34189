"""The passes by name, and their spelling on a command line: `NAME[:key=value,...]`."""

from pydantic import ValidationError

from duacompiler.ir_schemas.errors import DuacError, first_problem
from duacompiler.passes.attach_filters import AttachFilters
from duacompiler.passes.base import Pass
from duacompiler.passes.copy_averaging import CopyAveraging
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.passes.first_layer_precomposition import FirstLayerPrecomposition
from duacompiler.passes.input_copy import InputCopy
from duacompiler.passes.keep_first_layer import KeepFirstLayer
from duacompiler.passes.pairwise_reduction import PairwiseReduction
from duacompiler.passes.subset_expansion import SubsetExpansion

_ALL: tuple[type[Pass], ...] = (
    AttachFilters,
    SubsetExpansion,
    CopyAveraging,
    EdgeReplication,
    InputCopy,
    KeepFirstLayer,
    FirstLayerPrecomposition,
    PairwiseReduction,
)
PASSES = {kind.name: kind for kind in _ALL}
_API_ONLY = {"blocks", "custom", "law", "laws", "per_block", "rates"}


def _keys(kind: type[Pass]) -> dict[str, object]:
    return {key: field.default for key, field in kind.model_fields.items() if key not in _API_ONLY}


def parse_pass(text: str) -> Pass:
    """A list of numbers is written `4/3/2`, and a bare key means true."""
    name, _, settings = text.partition(":")
    if name not in PASSES:
        raise DuacError(f"there is no pass {name!r}; the passes are {', '.join(PASSES)}")
    options: dict[str, object] = {}
    for setting in filter(None, settings.split(",")):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if (key := key.replace("-", "_")) not in _keys(PASSES[name]):
            raise DuacError(f"{name} has no option {key!r}; its options are {list(_keys(PASSES[name]))}")
        options[key] = value.split("/") if "/" in value and value[0].isdigit() else value if equals else True
    try:
        return PASSES[name].model_validate(options)
    except ValidationError as error:
        raise DuacError(f"{name}: {first_problem(error)}") from error


def describe_passes() -> str:
    lines = []
    for name, kind in PASSES.items():
        options = ", ".join(f"{key}={default}" for key, default in _keys(kind).items())
        lines += [name, f"    {(kind.__doc__ or '').splitlines()[0]}", f"    Options: {options or 'none'}"]
    return "\n".join(lines)
