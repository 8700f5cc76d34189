"""`duac verify`: checks a compiled network again."""

from dataclasses import replace
from typing import Any, Unpack

from duacompiler.api.costs import announce_check, run_time_of
from duacompiler.api.inputs import ModelSource, executor_for, protect, read_compiled, read_source
from duacompiler.api.steps import HELD_ROWS, hardened
from duacompiler.api.tested import Tested, to_test
from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.comparator import Comparator
from duacompiler.checking.contract import CONTRACT_KEY, Contract, Evidence
from duacompiler.checking.criteria import Plan
from duacompiler.checking.one_chip import check_chip
from duacompiler.checking.provenance import built_from
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import Requirement, requirement_of
from duacompiler.checking.row_source import RowSource, Split
from duacompiler.checking.scale import output_scales
from duacompiler.data.shapes import example_shapes
from duacompiler.files import staged
from duacompiler.importing.importer import import_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model, Port, fixed_inputs_in
from duacompiler.options.keywords import VerifyKeywords
from duacompiler.options.networks import CheckOptions, VerifyOptions
from duacompiler.reports.findings import check_fields, mean_fields, stated
from duacompiler.reports.page import write_reports
from duacompiler.reports.report import SIZES_KEY, Report, Sizes
from duacompiler.runtime.manifest import Manifest, manifest_of, read_metadata
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.session import cpu_fallback, provider_name
from duacompiler.seeds import generator
from duacompiler.sizing.proving.proof import Proof

_SPARE_DRAWS = 2  # Times the fewest that can pass, so that a sound network seldom fails by chance


def verify(source: ModelSource, compiled: ModelSource, **keywords: Unpack[VerifyKeywords]) -> Report:
    """Checks `compiled` against `source`, with its stored contract unless options override that.

    The report's `passed` says whether the contract holds, and is None if there is none. The IR stores no
    contract, so it is checked against the one that the options state. Every corner of the faults' intervals
    must pass. Options that state faults, or a fault map, test the same network under those.
    """
    options = VerifyOptions(**keywords)
    provider_name(options.provider)
    (original, _), (file, ir) = read_source(source), read_compiled(compiled)
    inputs = options.data, options.labels, options.groups, options.fault_map
    protect(options.report, *original.parts, *file.parts, *inputs)
    _require_same_interface(original, file, manifest_of(file))
    stored = read_metadata(file, CONTRACT_KEY, Contract)
    tested = to_test(file, ir, options)
    same_source = built_from(original, file, stored.source if stored else None)
    try:
        report = _checked(original, file, tested, stored, same_source, options)
    except DuacError as error:
        if same_source:
            raise
        raise DuacError(
            f"the source differs from the one that this model was compiled from; {error}"
        ) from error
    with staged() as staging:
        write_reports(report, options.report, staging)
    return report


def _checked(
    source: OnnxFile,
    file: OnnxFile,
    tested: Tested,
    stored: Contract | None,
    same_source: bool,
    options: CheckOptions,
) -> Report:
    ports, imported = list(map(to_port, source.inputs)), import_model(source)
    requirement, evidence = _overridden(stored, options, tested.as_built)
    origin = RowSource(ports, requirement, options, generator(options.seed, "verify rows"), evidence)
    if stored:
        evidence = _confirmed(evidence, stored, ports, origin, imported, options.provider)
    evidence = evidence if same_source else _unproved(evidence)
    with executor_for(options) as executor:
        comparator = Comparator(
            source, origin.probe, options.provider, options.seed, executor, requirement.class_output
        )
        requirement.require_measurable(comparator.reference(origin.probe), evidence.proved)
        requirement.require_enough_draws(options.draws, evidence.proved)
        filters = manifest_of(file).filters
        announce_check(
            [tested.model or imported] * bool(tested.file) + tested.corners,
            filters if tested.as_built else "random",
            1 if tested.fixed else options.draws or _usual_draws(requirement, evidence),
            origin.most_held(requirement, evidence.proved, _most_rows(requirement, evidence), sized=False),
            run_time_of(imported, origin, comparator),
            origin,
            requirement,
            options,
        )
        split = _held_out(origin, requirement, evidence, imported, options)
        if (
            evidence.proved
            and evidence.proved.shapes
            and origin.domain
            and not origin.domain.contains(split.held)
        ):
            split = _held_out(origin, requirement, evidence := _unproved(evidence), imported, options)
        rows = comparator.reference(split.held, split.dealt)
        known = requirement.magnitudes.keys() == set(rows.floats)
        magnitudes = requirement.magnitudes if known else output_scales(imported, comparator, rows)
        requirement = requirement.with_magnitudes(magnitudes)
        plan = _plan(requirement, evidence, rows, options.draws)
        if tested.fixed and tested.file:
            check = check_chip(comparator.outputs(tested.file, rows), rows, requirement)
        else:
            check = comparator.check(tested.files(), rows, requirement, plan, "verify")

    manifest, found = manifest_of(file), check_fields(check, requirement, rows)
    report = stated(requirement, evidence, rows, origin, options.provider, manifest.filters)
    if manifest.filters == "mean" and tested.as_built:
        found |= mean_fields(comparator.outputs(file, rows), rows, check, requirement)
        report = report.replace(
            inputs=f"{report.inputs}; a mean export has no filters, so every draw is the same"
        )
    report = report.replace(
        **found,
        **dict(read_metadata(file, SIZES_KEY, Sizes) or {}),
        attempts=1,
        edges=manifest.edges,
        filters=manifest.filter_count,
        same_source=same_source,
        fixed_inputs=fixed_inputs_in(file.metadata),
        cpu_fallback=cpu_fallback(file, options.provider),
    ).replace(**tested.fields)
    return report.replace(failure_bound=None, yield_=None, yield_bound=None) if tested.fixed else report


def _most_rows(requirement: Requirement, evidence: Evidence) -> int:
    _, least, most = HELD_ROWS
    return most if requirement.by_class else min(max(evidence.draws, least), most)


def _usual_draws(requirement: Requirement, evidence: Evidence) -> int:
    least = fewest_draws(requirement.draw_rate(evidence.proved), requirement.risk)
    return max(evidence.draws, _SPARE_DRAWS * least)


def _held_out(
    origin: RowSource,
    requirement: Requirement,
    evidence: Evidence,
    imported: Model,
    options: CheckOptions,
) -> Split:
    split = origin.split(requirement, evidence.proved, _most_rows(requirement, evidence), sized=False)
    if origin.has_data:
        return split
    return hardened(split, origin, imported, options.provider, options.seed, "verify provocation")


def _plan(requirement: Requirement, evidence: Evidence, rows: Reference, draws: int | None) -> Plan:
    proved = evidence.proved
    requirement.require_enough_draws(draws, proved)
    requirement.require_measurable(rows, proved)
    draws = draws or _usual_draws(requirement, evidence)
    return Plan(draws, requirement.delta, requirement.risk, proved.bound if proved else None)


def _unproved(evidence: Evidence) -> Evidence:
    """Without the proof, and without what else was found for the stored requirement."""
    return replace(evidence, proved=None, tolerated_drop_rates={})


def _confirmed(
    evidence: Evidence,
    stored: Contract,
    ports: list[Port],
    origin: RowSource,
    imported: Model,
    provider: str,
) -> Evidence:
    """The evidence, with its proof only if that covers inputs of today's shapes."""
    if not evidence.proved or evidence.proved.exact:
        return evidence
    # A file that does not record its proof's shapes was proved for those that its options settled.
    if (stored.proved_shapes or example_shapes(ports, stored.shapes)) != origin.shapes:
        return _unproved(evidence)
    if stored.version == 1 and origin.domain:
        try:  # That release did not confirm its rules against the runtime.
            Proof(imported, origin.domain, provider)
        except DuacError:
            return _unproved(evidence)
    return replace(evidence, proved=replace(evidence.proved, shapes=origin.shapes))


def _require_same_interface(source: OnnxFile, compiled: OnnxFile, manifest: Manifest) -> None:
    ours = {manifest.seed, *(entry.name for entry in manifest.filter_inputs)}
    inputs = [value.name for value in source.inputs], [v.name for v in compiled.inputs if v.name not in ours]
    outputs = [[value.name for value in file.proto.graph.output] for file in (source, compiled)]
    if inputs[0] != inputs[1] or outputs[0] != outputs[1]:
        raise DuacError(
            f"the compiled model maps {inputs[1]} to {outputs[1]}, but the source {inputs[0]} to "
            f"{outputs[0]}; give the source that it was compiled from"
        )


def _overridden(
    stored: Contract | None, options: CheckOptions, as_built: bool
) -> tuple[Requirement, Evidence]:
    """The stored contract with what the options change, and as much of its evidence as then stands."""
    asked, given = requirement_of(options), options.given
    requirement, evidence = (stored.requirement(), stored.evidence()) if stored else (asked, Evidence())
    evidence = evidence if as_built else _unproved(evidence)
    changes: dict[str, Any] = {
        k: given[k] for k in ("delta", "confidence", "batch", "class_output") if k in given
    }
    changes |= {"box": options.range} if "range" in given else {}
    if asked.binding:  # A requirement that is stated today means what it does today.
        kept = ("delta", "confidence", "batch", "box", "shapes", "magnitudes")
        requirement = replace(asked, **{name: getattr(requirement, name) for name in kept})
    requirement = replace(requirement, **changes, shapes=requirement.shapes | options.shape)
    # A proof speaks of its own ε, δ and box, and the estimate of tolerance of the stored requirement.
    if asked.binding or changes.keys() - {"confidence", "batch"}:
        holds = evidence.proved and evidence.proved.exact and evidence.proved.bound <= requirement.delta
        evidence = replace(evidence, tolerated_drop_rates={}) if holds else _unproved(evidence)
    options.require("class_output", requirement.by_class, "--agreement or --accuracy-loss")
    if options.data is not None and (evidence.proved is None or evidence.proved.exact):
        return replace(requirement, box=None), evidence
    if requirement.box is None:
        raise DuacError("this model was compiled for data; give examples with --data, or a box with --range")
    return requirement, evidence
