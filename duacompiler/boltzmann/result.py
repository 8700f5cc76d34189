"""What `compile_boltzmann` returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from duacompiler.boltzmann.check import Check
from duacompiler.boltzmann.goals.choice import chosen_goal
from duacompiler.boltzmann.labels import storable
from duacompiler.boltzmann.qubo import Qubo
from duacompiler.boltzmann.sources import Source
from duacompiler.boundary import guarded
from duacompiler.ir_schemas.base import Array, prints
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.ir_schemas.wording import listed, printable
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.passes.pairwise.form import PairwiseForm
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.session import Session

_NAMES_SHOWN = 12


@prints("passed", "variables")
@dataclass(frozen=True)
class BoltzmannResult:
    """`ir` holds the higher-order machine, `layered` is its pairwise form, and `file` that form's export."""

    path: Path | None
    options: BoltzmannOptions
    source: Source
    ir: Model
    layered: PairwiseForm
    file: OnnxFile
    check: Check

    @property
    def passed(self) -> bool:
        return self.check.error <= self.options.tolerance

    @property
    def polynomial(self) -> Polynomial:
        return self.source.polynomial

    @property
    def variables(self) -> list[Hashable]:
        """The label of each column of `x`."""
        return self.source.labels

    @property
    def model(self) -> onnx.ModelProto:
        return self.file.to_proto()

    @cached_property
    def qubo(self) -> Qubo:
        return Qubo(
            self.polynomial, self.variables, chosen_goal(self.options, self.source.goal), self.layered
        )

    @cached_property
    def _session(self) -> Session:
        return Session(self.file, self.options.provider)

    @guarded
    def log_weight(self, x: ArrayLike) -> Array:
        """Runs the network in onnxruntime on states [batch, n]."""
        return np.asarray(self._session.run({"x": np.asarray(x, np.float64)})["log_weight"])

    @cached_property
    def report(self) -> dict[str, Any]:
        """The contents of the JSON report."""
        qubo = self.qubo if self.options.qubo else None
        clauses = self.source.clauses
        return {
            "passed": self.passed,
            "source": self.path and str(self.path),
            "vartype": self.polynomial.vartype,
            "variables": storable(self.variables),
            "terms": self.polynomial.term_count,
            "order": self.polynomial.order,
            "clauses": clauses
            and {"soft": clauses.soft, "hard": clauses.hard, "hard_weight": clauses.hard_weight},
            "fit": self.source.fit and self.source.fit.report,
            "zero_weights": self.source.zeros,
            "floor": self.source.floor,
            "reduction": self.layered.method,
            "added_units": self.layered.added_units,
            "layers": [len(layer.units) for layer in self.layered.layers],
            "couplings": int(np.count_nonzero(self.layered.couplings)),
            "states_checked": self.check.states,
            "exhaustive": self.check.exhaustive,
            "max_error": self.check.error,
            "tolerance": self.options.tolerance,
            "qubo": qubo
            and {
                "goal": qubo.goal,
                "keeps": qubo.keeps,
                "warning": qubo.warning,
                "units": len(qubo.labels),
                "couplings": len(qubo.couplings),
                "max_penalty": float(qubo.penalties.max(initial=0)),
                "rounding": qubo.rounding,
            },
        }

    def facts(self) -> dict[str, str]:
        """The summary's lines, by their headings."""
        report, options, check = self.report, self.options, self.check
        facts = {
            "Machine": self.polynomial.describe(),
            "Columns": listed(self.polynomial.variables, _NAMES_SHOWN),
        }
        if self.source.clauses:
            facts["Clauses"] = self.source.clauses.describe()
        if self.source.zeros:
            facts["Floor"] = (
                f"{self.source.zeros:,} states of weight 0 were given the weight {self.source.floor:.3g}"
            )
        if self.source.mostly_unseen:
            facts["Hint"] = "most states were never seen; --fit 3 fits a machine that expects new ones too"
        if self.source.fit:
            facts |= self.source.fit.facts()
        facts["Network"] = (
            f"added units {report['added_units']:,}, layers {len(report['layers']):,}, "
            f"couplings {report['couplings']:,} ({report['reduction']} reduction)"
        )
        states = f"all {check.states:,}" if check.exhaustive else f"{check.states:,} sampled"
        facts["Check"] = (
            f"{'passed' if self.passed else 'FAILED'}: in onnxruntime the log weight is off by at most "
            f"{check.error:.2g} on {states} states (tolerance {options.tolerance:g})"
        )
        if not self.passed:
            remedy = (
                f"--tolerance {check.error * 1.1:.2g} would pass"
                if check.error < 0.9
                else "rescale the terms"
            )
            return facts | {"Written": f"no model; {remedy}"}
        if qubo := report["qubo"]:
            penalties = (
                f"penalties up to {qubo['max_penalty']:.3g}" if qubo["max_penalty"] else "no penalties"
            )
            facts["QUBO"] = f"units {qubo['units']:,}, couplings {qubo['couplings']:,}, {penalties}"
            facts["Goal"] = f"{qubo['goal']}: keeps {qubo['keeps']}"
            if qubo["rounding"] > options.tolerance:
                facts["Goal"] += f", except that float64 may round its energies by {qubo['rounding']:.1g}"
            if qubo["warning"]:
                facts["Warning"] = qubo["warning"]
        targets = (options.output, options.qubo, options.theta, options.save_ir, *options.report)
        written = ", ".join(str(target) for target in targets if target)
        return facts | {"Written": written or "nothing; -o OUT.onnx saves the network"}

    def summary(self) -> str:
        return "\n".join(f"{heading:<8} {printable(text)}" for heading, text in self.facts().items())
