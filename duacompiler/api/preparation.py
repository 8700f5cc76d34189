"""What a compile settles before it chooses any count: its rows, its contract, and the cost of a run."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from duacompiler.checking.contract import Contract
from duacompiler.checking.faithful import require_faithful
from duacompiler.checking.pool import Pool
from duacompiler.checking.provenance import source_digest
from duacompiler.checking.reference import Reference
from duacompiler.checking.scale import output_scales
from duacompiler.checking.terms import (
    DEFAULT_EPSILON,
    absolute,
    require_enough_draws,
    require_measurable,
)
from duacompiler.checking.workbench import Workbench
from duacompiler.data.splitting import row_marks
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.options.networks import CompileOptions
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.seeds import generator
from duacompiler.sizing.activations import Activations, Cost, affordable, edge_outputs
from duacompiler.sizing.proving.proof import Proof
from duacompiler.sizing.provocation import provoke


@dataclass(frozen=True)
class Prepared:
    """`sizing` may shape the counts, and is `held` itself where nothing is fitted to rows."""

    bench: Workbench
    held: Reference
    sizing: Reference
    contract: Contract
    cost: Cost
    proof: Proof | None


def prepare(
    source: OnnxFile,
    imported: Model,
    plain: Model,
    options: CompileOptions,
    executor: Executor | None,
    fitted: bool,
    exact_bound: float | None,
) -> Prepared:
    """`plain` is the imported source with its filters. `fitted` says that some rows are needed for sizing.

    `exact_bound` is the chance that a draw differs from the source at all, where that proves the contract.
    """
    contract = Contract(
        agreement=options.agreement,
        class_output=options.class_output,
        proved_bound=options.delta if options.prove else exact_bound,
        exact=exact_bound is not None,
        source=source_digest(source),
        delta=options.delta,
        confidence=options.confidence,
        batch=options.batch,
        box=options.range if options.data is None or options.prove else None,
        shapes=options.shape,
    )
    if options.draws:
        require_enough_draws(options.draws, contract)
    rng = generator(options.seed, "rows")
    pool = Pool(imported.fed_inputs, contract, options.data, options.labels, options.groups, rng)
    contract = contract.replace(columns=pool.columns, proved_shapes=pool.shapes if options.prove else {})
    bench = Workbench(source, pool.probe, options.provider, options.seed, executor, options.class_output)
    probe = bench.reference(pool.probe)
    require_measurable(contract, probe)
    require_faithful(source, imported, pool.probe, options.provider)
    values = Activations(
        imported, list(dict.fromkeys([*probe.outputs, *edge_outputs(imported)])), bench.provider
    )(pool.probe[:1])
    cost = Cost.of(imported, {name: value[0] for name, value in values.items()}, bench.batching is not None)
    proof = Proof(plain, pool.domain, options.provider) if options.prove and pool.domain else None

    refine = partial(provoke, imported, options.provider, generator(options.seed, "provocation"))
    split = pool.split(contract, affordable(0.3, cost.row, 128, 1500), fitted, refine)
    held = bench.reference(split.held, split.dealt)
    sizing = bench.reference(split.sizing) if split.sizing else held
    require_measurable(contract, held)
    if proof and not all(proof.domain.contains(rows.examples) for rows in (held, sizing)):
        raise DuacError("some of the data lie outside --range, which the proof covers; widen it")

    contract = contract.replace(magnitudes=output_scales(plain, bench, sizing))
    if options.agreement is None and (options.epsilon or options.copies is None):
        contract = contract.replace(epsilon=absolute(options.epsilon or DEFAULT_EPSILON, contract.magnitudes))
    if split.sizing and pool.has_data:
        contract = contract.replace(sizing_rows=row_marks(split.sizing.fingerprints()))
    return Prepared(bench, held, sizing, contract, cost, proof)
