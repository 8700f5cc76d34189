"""The errors of onnx and onnxruntime, without the parts that only their developers can read."""

import re
from collections.abc import Iterable

import onnx

_SOURCE_LINE = r"(?:[A-Za-z]:)?[\w./\\+-]+\.(?:cc|cpp|cu|h|hpp):\d+:?"
# A C++ signature ends at the last bracket that closes its parameters, before the words of the message.
_PARAMETERS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_TEMPLATE = r" \[with (?:[^\[\]]|\[[^\]]*\])*\]"
_SIGNATURE = rf"[^()]*?::[^() ]*(?:{_PARAMETERS}(?: const)?(?:::[^()]*?(?=\()|>)?)+(?:{_TEMPLATE})?"
_REWRITES = (
    (r"\[ONNXRuntimeError\] : \d+ : \w+ :", ""),
    (r"Load model from .*? failed:", ""),
    (r"Exception during (?:initialization|loading):", ""),
    (rf"{_SOURCE_LINE} \S+: Assertion `.*?` failed:?", ""),
    # What stands between a signature and "was false" is the condition that was asserted.
    (rf"{_SOURCE_LINE} .*? was false\.", ""),
    (rf"{_SOURCE_LINE} {_SIGNATURE}", ""),
    (rf"{_SOURCE_LINE}(?: [\w:~]+)?", ""),
    (
        r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message:",
        r"at the \1 node '\2':",
    ),
    (r"at the (\S+) node '':", r"\1 fails:"),
    (r"\[(?:Type|Shape)InferenceError\]|\[ErrorCode:\w+\]|Fatal error:|Type Error:|==> Context:", ""),
    (r"In Node, \((\".*?\"), (\w+), .*? , Error", r"at the \2 node \1:"),
    (r"This is an invalid model\.|Converted model failed [^:]*:|Inference error\(s\):", ""),
    (r"\(op_type:(\w+)(?:, node name: (.*?))?\):", r"\1 (\2):"),
    (r" \(\):", ":"),
    (r"No Adapter (?:From|To) Version \$?(\d+) for (\w+)", r"onnx cannot convert \2 at opset \1"),
    (r"\b(?:\w+::)+", ""),
)


def node_label(node: onnx.NodeProto) -> str:
    return f"{node.name or next(filter(None, node.output), '')!r} ({node.op_type})"


def readable(error: Exception, nodes: Iterable[onnx.NodeProto] = ()) -> str:
    """A library's error as one line, without source files, C++ signatures and status codes.

    If it names an operator but no node, the line starts with the one among `nodes` that it may mean.
    """
    text = " ".join(str(error).split())[:4000]
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = " ".join(text.split())[:400].rstrip(". ") or "it gives no reason"
    words = set(re.findall(r"\w+", text))
    attributes = set(re.findall(r"Attribute (\w+)", text))
    meant = [n for n in nodes if n.op_type in words or any(a.name in attributes for a in n.attribute)]
    if not meant or any(f"{a}{n.name}{b}" in text for n in meant if n.name for a, b in ("''", '""', "()")):
        return text
    return f"at the node {node_label(meant[0])}{' or a later one' * (len(meant) > 1)}: {text}"
