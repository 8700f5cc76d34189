"""The steps of a compile, in their order. Each takes what earlier ones made, and hands one value on."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from duacompiler.api.costs import announce_check, run_time_of
from duacompiler.api.inputs import is_built, parsed, run_passes
from duacompiler.api.stated_faults import stated_filters
from duacompiler.checking.check import Check
from duacompiler.checking.comparator import Comparator
from duacompiler.checking.criteria import Plan
from duacompiler.checking.faithful import require_faithful
from duacompiler.checking.provenance import source_digest
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import DEFAULT_EPSILON, Proved, Requirement, requirement_of
from duacompiler.checking.row_source import RowSource, Split
from duacompiler.checking.scale import output_scales
from duacompiler.checking.schedule import Schedule, affordable, least_draws
from duacompiler.constructions.base import Attempt, Construction, Counts, Sizing
from duacompiler.constructions.choosing import choose_construction
from duacompiler.exporting.exporter import export_model
from duacompiler.exporting.limits import check_limits
from duacompiler.importing.importer import import_model
from duacompiler.ir_schemas.errors import DuacError, TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import scenarios
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.options.declaring import flag
from duacompiler.options.networks import CompileOptions
from duacompiler.runtime.manifest import FilterMode
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.seeds import generator
from duacompiler.sizing.activations import without_filters
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.hard_inputs import harden

# The seconds that one run of the held-out rows may take, and the least and the most of them.
HELD_ROWS = 0.3, 128, 1500


@dataclass(frozen=True)
class Request:
    """What is to be built. `imported` computes what `source` does, and `plain` is it with its filters,
    after the user's passes. Without `copies`, sizing finds them."""

    source: OnnxFile
    imported: Model
    plain: Model
    construction: Construction
    copies: Counts | None
    requirement: Requirement


@dataclass(frozen=True)
class Rows:
    """`held` is for the check alone, and `calibration` has all that sizing may see."""

    origin: RowSource
    held: Reference
    calibration: Calibration
    proved: Proved | None


@dataclass(frozen=True)
class Outcome:
    """The last attempt that was checked, with its export and the weakest of its scenarios' checks."""

    attempt: Attempt
    number: int
    file: OnnxFile
    check: Check


def import_request(source: OnnxFile, given: Model | None, options: CompileOptions) -> Request:
    """Whatever is too large or cannot be built is refused here, before any data are read."""
    construction, passes = choose_construction(options), parsed(options.passes)
    imported = given or import_model(source)
    filters = stated_filters(options)
    model, attached = run_passes(imported, passes, filters)
    if is_built(model):
        raise DuacError(
            "the passes leave no counts to choose, since they build the network themselves; drop the pass "
            "that does, or run them with `duac opt` and check the result with `duac verify`"
        )
    unused = [
        name for name in ("scheme", "drop_rate", "stuck_on", "noise", "faults") if name in options.given
    ]
    if unused and droppable_edges(model) and not attached:
        raise DuacError(
            f"{flag(unused[0])} takes no effect, since the model or a pass brings its own filters"
        )
    plain = construction.attach(model, filters)
    requirement = requirement_of(options, None if options.copies else DEFAULT_EPSILON, options.max_growth)
    if options.data is not None and not construction.covers_box:
        requirement = replace(requirement, box=None)
    copies: Counts | None = options.copies or construction.known_copies(plain, requirement)
    copies = copies[0] if isinstance(copies, tuple) and len(copies) == 1 else copies
    check_limits(construction.build(plain, copies or 1), options.filters)
    return Request(source, without_filters(imported), plain, construction, copies, requirement)


def split_rows(request: Request, options: CompileOptions, executor: Executor | None) -> Rows:
    source, imported, requirement = request.source, request.imported, request.requirement
    # A few rare rows can decide a size, so the same data are split in the same way under every seed.
    rng = generator(options.seed if options.data is None else 0, "rows")
    origin = RowSource(imported.fed_inputs, requirement, options, rng)
    proved = _proof(request, origin, options)
    requirement.require_enough_draws(options.draws, proved)
    comparator = Comparator(
        source, origin.probe, options.provider, options.seed, executor, options.class_output
    )
    probe = comparator.reference(origin.probe)
    requirement.require_measurable(probe, proved)
    require_faithful(source, imported, origin.probe, options.provider)
    run_time = run_time_of(imported, origin, comparator)

    seconds, least, most = HELD_ROWS
    most = affordable(seconds, run_time.row, least, most)
    sized = request.construction.needs_rows(request.copies is None)
    announce_check(
        scenarios(request.construction.build(request.plain, request.copies or 1)),
        "random" if options.filters == "mean" else options.filters,
        0 if options.dry_run else options.draws or least_draws(requirement, proved, requirement.risk / 4),
        origin.most_held(requirement, proved, most, sized),
        run_time,
        origin,
        requirement,
        options,
    )
    split = origin.split(requirement, proved, most, sized)
    if not origin.has_data:
        split = hardened(split, origin, imported, options.provider, options.seed, "provocation")
    held = comparator.reference(split.held, split.dealt)
    sizing = comparator.reference(split.sizing) if split.sizing else None
    requirement.require_measurable(held, proved)
    if proved and proved.shapes and origin.domain and not origin.domain.contains(held.examples):
        raise DuacError("some of the data lie outside --range, which the proof covers; widen it")
    return Rows(
        origin, held, Calibration(sizing, comparator, run_time, origin.domain, not origin.has_data), proved
    )


def hardened(split: Split, origin: RowSource, model: Model, provider: str, seed: int, label: str) -> Split:
    """Made-up rows, some of which are moved toward those that the model responds to."""
    assert origin.domain is not None
    rows, held = split.held + split.sizing if split.sizing else split.held, len(split.held)
    harden(model, provider, generator(seed, label), origin.domain, rows)
    return Split(rows[held:] if split.sizing else None, rows[:held])


def _proof(request: Request, origin: RowSource, options: CompileOptions) -> Proved | None:
    """A proof compares a network with its own plain form, which is the source only if no pass changed it."""
    proved = request.construction.proof(request.plain, request.copies, request.requirement, origin.shapes)
    if proved and options.passes:
        forms = (export_model(without_filters(model), "mean") for model in (request.imported, request.plain))
        if len({*map(source_digest, forms)}) > 1:
            if proved.exact:
                return None
            raise DuacError("a pass changes the source's layers, so a proof would not cover it; drop --prove")
    return proved


def calibrate(request: Request, rows: Rows) -> Request:
    """Settles ε, and whatever else the construction takes from rows besides its counts."""
    calibration = rows.calibration
    # Where nothing is fitted to rows, the held-out ones may as well give the unit of ε.
    examples = calibration.rows() if len(calibration) else rows.held
    failing = {edge.name for edge in droppable_edges(request.plain)}
    magnitudes = output_scales(request.imported, calibration.comparator, examples, failing)
    requirement = request.requirement.with_magnitudes(magnitudes)
    construction = request.construction.calibrated(request.plain, requirement, calibration)
    return replace(request, requirement=requirement, construction=construction)


def schedule_checks(request: Request, rows: Rows, options: CompileOptions) -> Schedule:
    requirement, held = request.requirement, rows.held
    attempts = len(request.construction.growth(requirement)) if request.copies is None else 1
    run_time = rows.calibration.run_time
    return Schedule(
        requirement,
        rows.proved,
        run_time,
        options.filters,
        len(held),
        held.independent,
        attempts,
        options.draws,
        request.construction.patience,
    )


def construct(request: Request, calibration: Calibration, schedule: Schedule) -> Sizing:
    construction, plain = request.construction, request.plain
    if request.copies is None:
        return construction.size(plain, request.requirement, calibration, schedule)
    return Sizing([Attempt(construction.build(plain, request.copies), request.requirement)])


def export_and_check(sizing: Sizing, rows: Rows, schedule: Schedule) -> Outcome:
    """Checks the attempts in turn, until one passes."""
    for number, (attempt, plan) in enumerate(_planned(sizing, schedule), 1):
        file = export_model(attempt.model, schedule.filters)
        files = scenario_files(attempt.model, file, schedule.filters)
        check = rows.calibration.comparator.check(
            files, rows.held, attempt.requirement, plan, f"check {number}"
        )
        if check.passed or not attempt.requirement.binding:
            break
    return Outcome(attempt, number, file, check)


def _planned(sizing: Sizing, schedule: Schedule) -> Iterator[tuple[Attempt, Plan]]:
    """An attempt that is too large leaves the verdict to the one before."""
    for earlier, (risk, attempt) in enumerate(zip(schedule.risks, sizing.attempts, strict=False)):
        try:
            plan = schedule.plan(attempt.model, risk)
        except TooLargeError:
            if earlier:
                return
            raise
        yield attempt, plan


def scenario_files(model: Model, file: OnnxFile, filters: FilterMode) -> Iterator[OnnxFile]:
    """What a check runs. A mean export has no draws of its own, so a random one stands in."""
    for scenario in scenarios(model):
        drawn: FilterMode = "random" if filters == "mean" else filters
        yield file if scenario is model and drawn == filters else export_model(scenario, drawn)
