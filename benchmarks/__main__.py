"""Runs the benchmarks named on the command line, or all that need only Python."""

import importlib
import sys

DEFAULT = (
    "sampling",
    "checking",
    "commands",
    "compiling",
    "scaling",
    "boltzmann",
    "annealing",
    "fitting",
    "exporters",
    "pretrained",
    "confidence",
    "growth",
    "hardware",
    "repair",
    "programming",
    "real_models",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or DEFAULT:
        print(f"\n## {name}\n", flush=True)
        importlib.import_module(f"benchmarks.{name}").run()
