"""What all nodes of a network share."""

from duacompiler.ir_schemas.base import Record


class Node(Record):
    """Reads named values and defines new ones. An empty name is an operand left out."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
