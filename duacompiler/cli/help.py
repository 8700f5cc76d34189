"""How `--help` lays out a command: its options in groups, the common ones first, and then examples."""

_COMMON = "common options"
_OTHER = "other options"
_GROUPS = {
    _COMMON: "data drop_rate epsilon agreement accuracy_loss passes list output qubo goal fit report verbose",
    "the contract, which says how close the result must stay": (
        "class_output delta confidence batch draws max_growth copies prove tolerance samples"
    ),
    "the inputs": "labels groups range shape floor",
    "what fails, and how the network is built": (
        "scheme merge topology first_layer zeroth_activation alpha method order literal no_center reduction"
    ),
    "a chip with stuck cells": "stuck_on noise levels tile layout repair fault_map",
    "what is written": "filters counts cells save_ir theta ordering dry_run",
}
_PLACES = [(title, name) for title, names in _GROUPS.items() for name in names.split()]

_EXAMPLES = {
    "compile": (
        "model.onnx --data rows.npy --drop-rate 0.2 --epsilon 1%",
        "model.onnx --data rows.npy --agreement 0.99 --report report.html",
        "model.onnx --scheme node-dropout --merge max -o exact.onnx",
    ),
    "verify": (
        "model.onnx model.dropconnect.onnx --data new_rows.npy",
        "model.onnx model.dropconnect.onnx --data new_rows.npy --epsilon 2% --verbose",
    ),
    "run": ("model.dropconnect.onnx --data rows.npy --draws 10 -o outputs.npz",),
    "draw": (
        "model.dropconnect.onnx --seed 7 -o drawn.onnx",
        "crossbar.onnx --fault-map chip.npz --cells cells.npz -o chip.onnx",
    ),
    "inspect": ("model.onnx",),
    "opt": ("--list", "model.onnx --drop-rate 0.1 --pass edge-replication:copies=100 -o net.ir"),
    "boltzmann": (
        "table.csv -o pairwise.onnx",
        "terms.json --qubo qubo.json",
        "problem.cnf --qubo qubo.json",
    ),
}


def grouped(names: list[str]) -> dict[str, list[str]]:
    """These options by heading, in the order of the help. One that no group lists comes last."""
    groups: dict[str, list[str]] = {}
    listed = {name for _, name in _PLACES}
    for title, name in [*_PLACES, *((_OTHER, name) for name in names if name not in listed)]:
        if name in names:
            groups.setdefault(title, []).append(name)
    return groups


def examples(*commands: str, each: int | None = None) -> str:
    lines = (f"  duac {command} {line}" for command in commands for line in _EXAMPLES[command][:each])
    return "\n".join(["examples:", *lines])
