"""`duac verify`: checks a compiled file again."""

from typing import Any

from duacompiler.api.common import ModelSource, executor_for, opened, protect
from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.contract import CONTRACT_KEY, Contract
from duacompiler.checking.pool import Pool
from duacompiler.checking.terms import absolute, batch_of, check_for, require_enough_draws, require_measurable
from duacompiler.checking.workbench import Workbench
from duacompiler.files import staged
from duacompiler.importing.importer import as_source, import_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.networks import VerifyOptions
from duacompiler.reports.findings import check_fields, contract_fields, describe_inputs, mean_fields
from duacompiler.reports.report import SIZES_KEY, Report, Sizes
from duacompiler.reports.writing import write_reports
from duacompiler.runtime.manifest import Manifest, manifest_of, read_metadata
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.session import cpu_fallback, provider_name
from duacompiler.seeds import generator
from duacompiler.sizing.provocation import provoke


def verify(source: ModelSource, compiled: ModelSource, **keywords: Any) -> Report:
    """Checks `compiled` against `source`, with its stored contract unless options override that.

    The report's `passed` says whether the contract holds, and is None if there is none.
    """
    options = VerifyOptions(**keywords)
    provider_name(options.provider)
    original, file = as_source(opened(source)), opened(compiled)
    protect(options.report, *original.parts, *file.parts, options.data, options.labels)
    manifest = manifest_of(file)
    _require_same_interface(original, file, manifest)
    stored = read_metadata(file, CONTRACT_KEY, Contract)
    contract = _overridden(stored, options)
    ports = list(map(to_port, original.inputs))
    pool = Pool(ports, contract, options.data, options.labels, generator(options.seed, "verify rows"))
    with executor_for(options) as executor:
        bench = Workbench(original, pool.probe, options.provider, options.seed, executor)
        rng = generator(options.seed, "verify provocation")
        most = 1500 if contract.agreement else min(max(contract.draws, 128), 1500)
        split = pool.split(
            most, False, lambda *made: provoke(import_model(original), options.provider, rng, *made)
        )
        rows = bench.reference(split.held)
        contract = contract.replace(
            magnitudes={k: contract.magnitudes.get(k, size) for k, size in rows.magnitudes().items()}
        )
        if options.epsilon:
            contract = contract.replace(epsilon=absolute(options.epsilon, contract.magnitudes))
        if pool.domain and not contract.exact and not pool.domain.contains(rows.examples):
            contract = contract.replace(proved_bound=None)
        require_measurable(contract, rows)
        check = check_for(contract, rows, 1 - contract.confidence)
        bench.check(file, rows, batch_of(contract, rows), check, "verify")
    fields = contract_fields(contract) | check_fields(check, contract, rows)
    fields["cpu_fallback"] = cpu_fallback(file, options.provider)
    inputs = describe_inputs(contract, len(rows), pool.has_data)
    if manifest.filters == "mean":
        fields |= mean_fields(bench.outputs(file, rows), rows, check, contract)
        inputs += "; a mean export has no filters, so every draw is the same"
    fields |= {"edges": manifest.edges, "filters": manifest.filter_count, "filter_mode": manifest.filters}
    fields |= {"inputs": inputs, "provider": options.provider, "attempts": 1}
    report = Report.model_validate(fields | dict(read_metadata(file, SIZES_KEY, Sizes) or {}))
    with staged() as staging:
        write_reports(report, options.report, staging)
    return report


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
        name: given[name] for name in ("delta", "confidence", "batch") if name in given
    }
    if options.epsilon or options.agreement:
        changes |= {"epsilon": None, "agreement": options.agreement}
    if "range" in given:
        changes["box"] = options.range
    # A proof speaks of its own ε, δ and box, and the estimate of tolerance of the stored contract.
    if changes.keys() - {"confidence", "batch"}:
        holds = contract.exact and (contract.proved_bound or 0) <= changes.get("delta", contract.delta)
        changes |= {"tolerated_drop_rates": {}} | ({} if holds else {"proved_bound": None, "exact": False})
    contract = contract.replace(**changes, shapes=contract.shapes | options.shape)
    if options.data is not None and (contract.exact or contract.proved_bound is None):
        contract = contract.replace(box=None)
    elif contract.box is None:
        raise DuacError("this model was compiled for data; give examples with --data, or a box with --range")
    if options.draws:
        require_enough_draws(options.draws, contract)
    least = 2 * fewest_draws(contract.delta, 1 - contract.confidence)
    return contract.replace(draws=options.draws or max(contract.draws, least))
