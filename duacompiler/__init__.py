"""A compiler for networks whose connections fail at random.

Names load on first use, so that importing the IR does not import the runtimes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duacompiler.api.compiling import Compiled as Compiled
    from duacompiler.api.compiling import compile as compile
    from duacompiler.api.optimizing import export as export
    from duacompiler.api.optimizing import inspect as inspect
    from duacompiler.api.optimizing import load as load
    from duacompiler.api.optimizing import opt as opt
    from duacompiler.api.optimizing import save as save
    from duacompiler.api.running import run as run
    from duacompiler.api.verifying import verify as verify
    from duacompiler.boltzmann.command import compile_boltzmann as compile_boltzmann
    from duacompiler.boltzmann.qubo import quadratize as quadratize

_MODULES = {
    "api.compiling": "Compiled compile",
    "api.optimizing": "export inspect load opt save",
    "api.running": "run",
    "api.verifying": "verify",
    "boltzmann.command": "compile_boltzmann",
    "boltzmann.law": "gibbs invariant_law",
    "boltzmann.qubo": "Qubo quadratize",
    "boltzmann.result": "BoltzmannResult",
    "boltzmann.theta": "from_theta to_theta",
    "ir_schemas.errors": "ContractError DuacError TooLargeError",
    "ir_schemas.filters": "Copies FilterBlocks Independent Joint",
    "ir_schemas.interpreter": "interpret",
    "ir_schemas.network": "Edge Ensemble Layer Model Network Port",
    "ir_schemas.polynomial": "Polynomial",
    "ir_schemas.sizes": "size_of",
    "ir_schemas.traversal": "edges map_edges",
    "passes.attach_filters": "AttachFilters CustomFilters",
    "passes.base": "Pass",
    "passes.centering": "Centering",
    "passes.copy_averaging": "CopyAveraging",
    "passes.edge_replication": "EdgeReplication",
    "passes.first_layer_precomposition": "FirstLayerPrecomposition",
    "passes.input_copy": "InputCopy",
    "passes.keep_first_layer": "KeepFirstLayer",
    "passes.pairwise_reduction": "PairwiseReduction",
    "passes.subset_expansion": "SubsetExpansion",
    "reports.report": "Report",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    if not isinstance(value, type):
        value = import_module(f"{__name__}.boundary").guarded(value)
        value.__module__ = __name__  # Where pickle finds it
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return __all__
