"""`duac verify`: checks a compiled file again."""

from functools import cache
from typing import Any

from duacompiler.api.common import ModelSource, executor_for, opened, protect
from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.check import Check
from duacompiler.checking.contract import CONTRACT_KEY, Contract
from duacompiler.checking.pool import Pool, Split
from duacompiler.checking.provenance import built_from
from duacompiler.checking.reference import Reference
from duacompiler.checking.scale import output_scales
from duacompiler.checking.terms import absolute, check_for, require_enough_draws, require_measurable
from duacompiler.checking.workbench import Workbench
from duacompiler.data.shapes import example_shapes
from duacompiler.files import staged
from duacompiler.importing.importer import as_source, import_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import fixed_inputs_in
from duacompiler.options.networks import VerifyOptions
from duacompiler.reports.findings import check_fields, contract_fields, describe_inputs, mean_fields
from duacompiler.reports.report import SIZES_KEY, Report, Sizes
from duacompiler.reports.writing import write_reports
from duacompiler.runtime.manifest import Manifest, manifest_of, read_metadata
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.session import cpu_fallback, provider_name
from duacompiler.seeds import generator
from duacompiler.sizing.proving.proof import Proof
from duacompiler.sizing.provocation import provoke


def verify(source: ModelSource, compiled: ModelSource, **keywords: Any) -> Report:
    """Checks `compiled` against `source`, with its stored contract unless options override that.

    The report's `passed` says whether the contract holds, and is None if there is none.
    """
    options = VerifyOptions(**keywords)
    provider_name(options.provider)
    original, file = as_source(opened(source)), opened(compiled)
    protect(options.report, *original.parts, *file.parts, options.data, options.labels, options.groups)
    manifest = manifest_of(file)
    _require_same_interface(original, file, manifest)
    stored = read_metadata(file, CONTRACT_KEY, Contract)
    same_source = built_from(original, file, stored.source if stored else None)
    try:
        contract, pool, bench, rows, check = _checked(original, file, stored, same_source, options)
    except DuacError as error:
        if same_source:
            raise
        raise DuacError(
            f"the source differs from the one that this model was compiled from; {error}"
        ) from error
    fields = contract_fields(contract, rows) | check_fields(check, contract, rows)
    fields |= {"cpu_fallback": cpu_fallback(file, options.provider), "same_source": same_source}
    inputs = describe_inputs(contract, rows, pool.has_data, pool.grouped)
    if manifest.filters == "mean":
        fields |= mean_fields(bench.outputs(file, rows), rows, check, contract)
        inputs += "; a mean export has no filters, so every draw is the same"
    fields |= {"edges": manifest.edges, "filters": manifest.filter_count, "filter_mode": manifest.filters}
    fields |= {"inputs": inputs, "provider": options.provider, "attempts": 1}
    fields["fixed_inputs"] = fixed_inputs_in(file.metadata)
    report = Report.model_validate(fields | dict(read_metadata(file, SIZES_KEY, Sizes) or {}))
    with staged() as staging:
        write_reports(report, options.report, staging)
    return report


def _checked(
    source: OnnxFile, file: OnnxFile, stored: Contract | None, same_source: bool, options: VerifyOptions
) -> tuple[Contract, Pool, Workbench, Reference, Check]:
    ports, imported = list(map(to_port, source.inputs)), cache(lambda: import_model(source))
    contract = _overridden(stored, options)
    rng = generator(options.seed, "verify rows")
    pool = Pool(ports, contract, options.data, options.labels, options.groups, rng)
    if stored and contract.proved_bound is not None and not contract.exact:
        # A file that does not record its proof's shapes was proved for those that its options settled.
        shapes = stored.proved_shapes or example_shapes(ports, stored.shapes)
        contract = (
            contract.replace(proved_shapes=pool.shapes) if shapes == pool.shapes else _measured(contract)
        )
    if contract.version == 1 and contract.proved_shapes and pool.domain:
        try:  # That release did not confirm its rules against the runtime.
            Proof(imported(), pool.domain, options.provider)
        except DuacError:
            contract = _measured(contract)
    contract = contract if same_source else _measured(contract)

    def held_out(contract: Contract) -> Split:
        most = 1500 if contract.agreement else min(max(contract.draws, 128), 1500)
        rng = generator(options.seed, "verify provocation")
        return pool.split(
            contract, most, False, lambda *made: provoke(imported(), options.provider, rng, *made)
        )

    with executor_for(options) as executor:
        bench = Workbench(source, pool.probe, options.provider, options.seed, executor, contract.class_output)
        require_measurable(contract, bench.reference(pool.probe))
        split = held_out(contract)
        if contract.proved_shapes and pool.domain and not pool.domain.contains(split.held):
            split = held_out(contract := _measured(contract))
        rows = bench.reference(split.held, split.dealt)
        if contract.version == 1 or contract.magnitudes.keys() != set(rows.floats):
            contract = contract.replace(magnitudes=output_scales(imported(), bench, rows))
        if options.epsilon:
            contract = contract.replace(epsilon=absolute(options.epsilon, contract.magnitudes))
        if options.draws:
            require_enough_draws(options.draws, contract)
        least = 2 * fewest_draws(contract.draw_rate, 1 - contract.confidence)
        contract = contract.replace(draws=options.draws or max(contract.draws, least))
        require_measurable(contract, rows)
        check = check_for(contract, rows, 1 - contract.confidence)
        bench.check(file, rows, check.criterion.batch(contract.batch), check, "verify")
    return contract, pool, bench, rows, check


def _measured(contract: Contract) -> Contract:
    """The contract without its proof, and without what else was found for the stored one."""
    return contract.replace(proved_bound=None, proved_shapes={}, exact=False, tolerated_drop_rates={})


def _require_same_interface(source: OnnxFile, compiled: OnnxFile, manifest: Manifest) -> None:
    ours = {manifest.seed, *(entry.name for entry in manifest.filter_inputs)}
    inputs = [value.name for value in source.inputs], [v.name for v in compiled.inputs if v.name not in ours]
    outputs = [[value.name for value in file.proto.graph.output] for file in (source, compiled)]
    if inputs[0] != inputs[1] or outputs[0] != outputs[1]:
        raise DuacError(
            f"the compiled model maps {inputs[1]} to {outputs[1]}, but the source {inputs[0]} to "
            f"{outputs[0]}; give the source that it was compiled from"
        )


def _overridden(stored: Contract | None, options: VerifyOptions) -> Contract:
    given = options.given
    contract = stored or Contract(
        delta=options.delta, confidence=options.confidence, batch=options.batch, box=options.range
    )
    changes: dict[str, Any] = {
        name: given[name] for name in ("delta", "confidence", "batch", "class_output") if name in given
    }
    if options.epsilon or options.agreement:
        changes |= {"epsilon": None, "agreement": options.agreement, "class_output": options.class_output}
        if contract.version == 1:  # A contract that is asked for today means what it does today.
            changes |= {"version": 2, "magnitudes": {}}
    if "range" in given:
        changes["box"] = options.range
    # A proof speaks of its own ε, δ and box, and the estimate of tolerance of the stored contract.
    if changes.keys() - {"confidence", "batch"}:
        holds = contract.exact and (contract.proved_bound or 0) <= changes.get("delta", contract.delta)
        contract = contract.replace(tolerated_drop_rates={}) if holds else _measured(contract)
    contract = contract.replace(**changes, shapes=contract.shapes | options.shape)
    options.require("class_output", contract.agreement is not None, "--agreement")
    if options.data is not None and (contract.exact or contract.proved_bound is None):
        return contract.replace(box=None)
    if contract.box is None:
        raise DuacError("this model was compiled for data; give examples with --data, or a box with --range")
    return contract
