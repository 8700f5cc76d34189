"""A compiler for networks whose connections fail at random.

Names load on first use, so that importing the IR does not import the runtimes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duacompiler.api.compiling import Compiled as Compiled
    from duacompiler.api.compiling import compile as compile
    from duacompiler.api.drawing import Drawn as Drawn
    from duacompiler.api.drawing import draw as draw
    from duacompiler.api.optimizing import export as export
    from duacompiler.api.optimizing import inspect as inspect
    from duacompiler.api.optimizing import load as load
    from duacompiler.api.optimizing import opt as opt
    from duacompiler.api.optimizing import save as save
    from duacompiler.api.running import run as run
    from duacompiler.api.verifying import verify as verify
    from duacompiler.boltzmann.command import compile_boltzmann as compile_boltzmann
    from duacompiler.boltzmann.law import gibbs as gibbs
    from duacompiler.boltzmann.law import invariant_law as invariant_law
    from duacompiler.boltzmann.qubo import Qubo as Qubo
    from duacompiler.boltzmann.qubo import quadratize as quadratize
    from duacompiler.boltzmann.result import BoltzmannResult as BoltzmannResult
    from duacompiler.boltzmann.theta import from_theta as from_theta
    from duacompiler.boltzmann.theta import to_theta as to_theta
    from duacompiler.constructions.base import Construction as Construction
    from duacompiler.ir_schemas.errors import ContractError as ContractError
    from duacompiler.ir_schemas.errors import DuacError as DuacError
    from duacompiler.ir_schemas.errors import TooLargeError as TooLargeError
    from duacompiler.ir_schemas.faults import FaultModel as FaultModel
    from duacompiler.ir_schemas.faults import Independent as Independent
    from duacompiler.ir_schemas.faults import Joint as Joint
    from duacompiler.ir_schemas.filters import FilterBlocks as FilterBlocks
    from duacompiler.ir_schemas.interpreter import interpret as interpret
    from duacompiler.ir_schemas.network import Edge as Edge
    from duacompiler.ir_schemas.network import Ensemble as Ensemble
    from duacompiler.ir_schemas.network import Layer as Layer
    from duacompiler.ir_schemas.network import Model as Model
    from duacompiler.ir_schemas.network import Network as Network
    from duacompiler.ir_schemas.network import Port as Port
    from duacompiler.ir_schemas.polynomial import Polynomial as Polynomial
    from duacompiler.ir_schemas.redundancy import Copies as Copies
    from duacompiler.ir_schemas.sizes import size_of as size_of
    from duacompiler.ir_schemas.traversal import edges as edges
    from duacompiler.ir_schemas.traversal import map_edges as map_edges
    from duacompiler.passes.attach_filters import AttachFilters as AttachFilters
    from duacompiler.passes.attach_filters import CustomFilters as CustomFilters
    from duacompiler.passes.base import Pass as Pass
    from duacompiler.passes.centering import Centering as Centering
    from duacompiler.passes.copy_averaging import CopyAveraging as CopyAveraging
    from duacompiler.passes.edge_replication import EdgeReplication as EdgeReplication
    from duacompiler.passes.first_layer_precomposition import (
        FirstLayerPrecomposition as FirstLayerPrecomposition,
    )
    from duacompiler.passes.input_copy import InputCopy as InputCopy
    from duacompiler.passes.keep_first_layer import KeepFirstLayer as KeepFirstLayer
    from duacompiler.passes.pairwise_reduction import PairwiseReduction as PairwiseReduction
    from duacompiler.passes.subset_expansion import SubsetExpansion as SubsetExpansion
    from duacompiler.reports.report import Report as Report
    from duacompiler.sizing.search import Family as Family

_MODULES = {
    "api.compiling": "Compiled compile",
    "api.drawing": "Drawn draw",
    "api.optimizing": "export inspect load opt save",
    "api.running": "run",
    "api.verifying": "verify",
    "boltzmann.command": "compile_boltzmann",
    "boltzmann.law": "gibbs invariant_law",
    "boltzmann.qubo": "Qubo quadratize",
    "boltzmann.result": "BoltzmannResult",
    "boltzmann.theta": "from_theta to_theta",
    "constructions.base": "Construction",
    "ir_schemas.errors": "ContractError DuacError TooLargeError",
    "ir_schemas.faults": "FaultModel Independent Joint",
    "ir_schemas.filters": "FilterBlocks",
    "ir_schemas.redundancy": "Copies",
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
    "sizing.search": "Family",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}


def _load(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    if not isinstance(value, type):
        value = import_module(f"{__name__}.boundary").guarded(value)
        value.__module__ = __name__  # Where pickle finds it
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return sorted(_HOME)


if not TYPE_CHECKING:  # A type checker reads the imports above, and so rejects any other name.
    __all__, __getattr__ = sorted(_HOME), _load
