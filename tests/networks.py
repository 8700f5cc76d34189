"""Small ONNX models for tests, and ways to run them that use none of duacompiler."""

from itertools import pairwise

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def parse(text, opset=18, functions="", **tensors):
    """A model from ONNX's text syntax, with the keyword arrays as its initializers."""
    imports = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}\n{functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in tensors.items())
    return model


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def mlp(*widths, activation="Tanh", last=None, seed=0, dtype=np.float32, opset=18):
    """Layers named dense1, dense2, … Every second one stores its weight transposed."""
    lines, tensors, value = [], {}, "x"
    for k, (below, above) in enumerate(pairwise(widths), 1):
        weight = normal(below, above, seed=seed + k, dtype=dtype) / dtype(below**0.5)
        tensors |= {
            f"w{k}": weight if k % 2 else weight.T,
            f"b{k}": normal(above, seed=seed + k, dtype=dtype) / 2,
        }
        lines.append(f"[dense{k}] z{k} = Gemm <transB = {1 - k % 2}> ({value}, w{k}, b{k})")
        op = activation if k < len(widths) - 1 else last or "Identity"
        lines.append(f"{(value := f'h{k}' if k < len(widths) - 1 else 'y')} = {op} (z{k})")
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    header = f"mlp ({kind}[N, {widths[0]}] x) => ({kind}[N, {widths[-1]}] y)"
    return parse(header + "{" + "\n".join(lines) + "}", opset, **tensors)


def residual_cnn(opset=18):
    return parse(
        """cnn (float[N, 2, 6, 6] x) => (float[N, 3] y) {
            [conv1] a = Conv <pads = [1, 1, 1, 1]> (x, k1, c1)
            b = Relu (a)
            [conv2] c = Conv <pads = [1, 1, 1, 1], group = 2> (b, k2)
            d = BatchNormalization (c, scale, c1, c1, scale)
            e = Add (d, b)
            f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
            g = Flatten (f)
            [head] y = Gemm (g, w, bias)
        }""",
        opset,
        k1=normal(4, 2, 3, 3) / 4,
        c1=normal(4) / 4,
        k2=normal(4, 2, 3, 3, seed=1) / 4,
        scale=1 + normal(4) ** 2,
        w=normal(36, 3) / 6,
        bias=normal(3),
    )


def sound(rows):
    """Tones in noise, for the model that detects speech."""
    rng, time = np.random.default_rng(0), np.arange(576) / 16000
    tones = rng.uniform(0, 0.5, (rows, 1)) * np.sin(2 * np.pi * rng.uniform(80, 900, (rows, 1)) * time)
    return {
        "input": tones + rng.normal(0, 0.05, (rows, 576)),
        "state": rng.normal(0, 0.2, (2, rows, 128)),
        "sr": 16000,
    }


def session(model, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level, options.intra_op_num_threads = level, 4, 1
    return ort.InferenceSession(model.SerializeToString() if hasattr(model, "graph") else str(model), options)


def run(model, **feeds):
    return session(model).run(None, feeds)[0]


def seeded_draws(model, count, **feeds):
    """The first output of a seeded export, for seeds that are neighbors."""
    loaded = model if isinstance(model, ort.InferenceSession) else session(model)
    return np.array(
        [loaded.run(None, feeds | {"duac_seed": np.array([k, 7], np.int32)})[0] for k in range(count)]
    )


def reference_evaluator(layer, operands):
    """Computes a layer for the interpreter, with onnx's own NumPy implementation."""
    names = [f"in{k}" if value is not None else "" for k, value in enumerate(operands)]
    node = helper.make_node(layer.op, names, list(layer.outputs), **layer.attributes)
    return ReferenceEvaluator(node, opsets={"": 18}).run(None, dict(zip(names, operands, strict=True)))
