"""`duac boltzmann`: from a distribution or a polynomial to a checked pairwise network."""

import json
import os
from pathlib import Path
from typing import Unpack

import numpy as np

from duacompiler.boltzmann.check import check_network
from duacompiler.boltzmann.labels import storable
from duacompiler.boltzmann.report import render
from duacompiler.boltzmann.result import BoltzmannResult
from duacompiler.boltzmann.sources import Source, SourceLike, fitted_source, read_source
from duacompiler.boltzmann.theta import state_order
from duacompiler.exporting.exporter import export_model
from duacompiler.files import Staging, check_targets, staged
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Model, Network, Port
from duacompiler.ir_schemas.storage import write_ir
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.options.keywords import BoltzmannKeywords
from duacompiler.passes.pairwise.algebra import require_table_size, theta_table
from duacompiler.passes.pairwise.unit_sharing import pairwise_form
from duacompiler.passes.pairwise_reduction import lowered
from duacompiler.runtime.onnx_file import model_files
from duacompiler.runtime.session import Session, provider_name

MAX_QUBO_COUPLINGS = 2**22


def compile_boltzmann(source: SourceLike, **options: Unpack[BoltzmannKeywords]) -> BoltzmannResult:
    """Compiles a file, an array of 2^n weights, a `dimod.BinaryPolynomial`, or a dict like the .json file.

    The keywords are the options of `duac boltzmann`. If the check fails, only reports are written.
    """
    chosen = BoltzmannOptions(**options)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    check_targets(
        [*model_files(chosen.output), chosen.qubo, chosen.theta, chosen.save_ir, *chosen.report], [path]
    )
    provider_name(chosen.provider)
    machine = fitted_source(source, chosen.fit) if chosen.fit else read_source(source, chosen.floor)
    if chosen.theta:
        require_table_size(len(machine.labels), "the polynomial", "leave out --theta")
    form = pairwise_form(machine.polynomial, chosen.reduction)
    if chosen.qubo and (couplings := np.count_nonzero(form.couplings)) > MAX_QUBO_COUPLINGS:
        raise TooLargeError(
            f"the QUBO would have over {couplings:,} couplings, past the limit of {MAX_QUBO_COUPLINGS:,} for "
            "a JSON file; leave out --qubo"
        )
    ir = _higher_order(machine)
    file = export_model(lowered(ir, {machine.polynomial.name: form}), "mean")
    check = check_network(Session(file, chosen.provider), machine, form, chosen.samples)
    result = BoltzmannResult(path, chosen, machine, ir, form, file, check)
    with staged() as staging:
        if result.passed:
            _write(result, staging)
        for report in chosen.report:
            staging.write(report, render(result, report.suffix.lower()).encode())
    return result


def _higher_order(source: Source) -> Model:
    polynomial = source.polynomial
    network = Network(
        name="boltzmann",
        inputs=(Port(name="x", dtype="float64", shape=("batch", len(source.labels))),),
        outputs=(Port(name="log_weight", dtype="float64", shape=("batch",)),),
        nodes=(polynomial,),
    )
    metadata = {"variables": json.dumps(storable(source.labels)), "vartype": polynomial.vartype}
    return Model(network=network, metadata=metadata)


def _write(result: BoltzmannResult, staging: Staging) -> None:
    options = result.options
    if options.output:
        result.file.save(options.output, staging)
    if options.qubo:
        staging.write(options.qubo, json.dumps(result.qubo.to_serializable()).encode())
    if options.theta:
        order = state_order(len(result.variables), options.ordering)
        with staging.open(options.theta) as stream:
            np.save(stream, theta_table(result.polynomial)[order], allow_pickle=False)
    if options.save_ir:
        with staging.open(options.save_ir) as stream:
            write_ir(result.ir, stream)
