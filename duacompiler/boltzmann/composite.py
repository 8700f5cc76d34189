"""A dimod composite, with which any sampler of pairwise models takes a polynomial. It needs dimod."""

from typing import Any

from duacompiler.boltzmann.qubo import import_dimod, quadratize
from duacompiler.boundary import guarded
from duacompiler.options.boltzmann import BoltzmannOptions, GoalName

_Base: Any = import_dimod("QuadratizeComposite").ComposedPolySampler


class QuadratizeComposite(_Base):  # type: ignore[misc]
    """Gives `child` the `sample_poly`, `sample_hubo` and `sample_hising` of dimod's polynomial samplers.

    The keywords are those of `quadratize`.
    """

    def __init__(
        self,
        child: Any,
        *,
        goal: GoalName | None = None,
        tolerance: float | None = None,
        reduction: str | None = None,
    ) -> None:
        self._child = child
        self._options = BoltzmannOptions(goal=goal, tolerance=tolerance, reduction=reduction).given

    @property
    def children(self) -> list[Any]:
        return [self._child]

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self._child.parameters)

    @property
    def properties(self) -> dict[str, Any]:
        return {"child_properties": dict(self._child.properties)}

    def sample_poly(self, polynomial: Any, **parameters: Any) -> Any:
        """Samples of the polynomial's own variables, with its energies. `parameters` go to the child."""
        qubo = guarded(quadratize)(polynomial, **self._options)
        return qubo.decode(self._child.sample(qubo.to_dimod(), **parameters))
