"""Which goal the options and the source ask for."""

from duacompiler.boltzmann.goals.base import Goal
from duacompiler.boltzmann.goals.law import Law
from duacompiler.boltzmann.goals.minimum import Minimum
from duacompiler.boltzmann.goals.small import Small
from duacompiler.options.boltzmann import BoltzmannOptions, GoalName

GOALS: dict[GoalName, type[Goal]] = {"minimum": Minimum, "law": Law, "small": Small}


def chosen_goal(options: BoltzmannOptions, default: GoalName) -> Goal:
    """`default` is the source's goal. A reduction asks for `small`, which then keeps a law that is due."""
    name = options.goal or ("small" if "reduction" in options.given else default)
    keeps_law = "tolerance" in options.given or (options.goal or default) == "law"
    return GOALS[name](options.tolerance if keeps_law else None, options.reduction)
