"""What the check of a compile or of `verify` will cost, as estimated from sizes before its rows are made."""

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.cost import announce
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.row_source import RowSource
from duacompiler.checking.schedule import RunTime
from duacompiler.ir_schemas.network import Model
from duacompiler.options.networks import CheckOptions
from duacompiler.runtime.manifest import FilterMode
from duacompiler.sizing.activations import Activations, edge_outputs

_RUNS_PER_MADE_UP_ROW = 3  # Some rows are moved by gradients, and the source runs them all.
_PER_MADE_UP_BYTE = 4e-8  # Seconds


def run_time_of(source: Model, origin: RowSource, comparator: Comparator) -> RunTime:
    names = list(dict.fromkeys([*(port.name for port in source.network.outputs), *edge_outputs(source)]))
    values = Activations(source, names, comparator.provider)(origin.probe[:1])
    return RunTime.of(source, {name: value[0] for name, value in values.items()}, bool(comparator.batching))


def announce_check(
    networks: list[Model],
    filters: FilterMode,
    draws: int,
    held: int,
    run_time: RunTime,
    origin: RowSource,
    requirement: Requirement,
    options: CheckOptions,
) -> None:
    """Each of the `networks` gets `draws` draws, on some or all of `held` rows."""
    batch = held if requirement.by_class else min(requirement.batch, held)
    seconds = draws * sum(run_time.draw(model, filters, batch) for model in networks)
    parts = [f"checking {draws * len(networks):,} draws of {batch:,} rows"] * bool(draws)
    if not origin.has_data:
        seconds += held * (_RUNS_PER_MADE_UP_ROW * run_time.row + _PER_MADE_UP_BYTE * origin.probe.row_bytes)
        parts.insert(0, f"making up {held:,} inputs")
    remedies = ["lower --draws" if options.draws else "raise --delta"]
    remedies += ["lower --batch"] * (not requirement.by_class and batch > 1)
    spread = bool(options.scheduler or options.executor)
    remedies += ["spread the draws with --scheduler"] * (bool(draws) and not spread)
    announce(" and ".join(parts), seconds, ", ".join(remedies), options.max_hours, spread)
