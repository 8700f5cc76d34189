"""onnxruntime sessions: on the provider that was asked for, without telemetry, with readable errors."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when onnxruntime loads.

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Layer
from duacompiler.runtime.frugal import constant_part, lent_arrays, with_constants
from duacompiler.runtime.messages import readable
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import model_and_feeds
from duacompiler.runtime.surgery import with_fed_arrays

ort.disable_telemetry_events()
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_MOST_KEPT_BYTES = 2**16


class RunError(DuacError):
    """onnxruntime could not load or run a model."""


def provider_name(provider: str) -> str:
    """onnxruntime's name for a provider such as `cpu` or `cuda`, which must be installed."""
    known = {name.removesuffix("ExecutionProvider").lower(): name for name in ort.get_available_providers()}
    known.pop("azure", None)  # It calls a remote service, and runs no graph.
    if (name := known.get(provider.lower().removesuffix("executionprovider"))) is None:
        remedy = "; for CUDA, replace onnxruntime by onnxruntime-gpu" if provider.lower() == "cuda" else ""
        raise DuacError(f"the provider {provider!r} is absent. Installed: {', '.join(known)}{remedy}")
    if name == _CUDA:
        _preload_cuda()
    return str(name)


def is_remote(provider: str) -> bool:
    """Whether models run in memory of the provider's own, so that data are best kept there."""
    return provider_name(provider) == _CUDA


@cache
def _preload_cuda() -> None:
    """Finds the CUDA libraries that pip installed."""
    ort.preload_dlls()


class Session:
    """A loaded model. `once` skips the set-up that only pays over many runs."""

    def __init__(
        self, file: OnnxFile, provider: str = "cpu", threads: int = 0, *, once: bool = False
    ) -> None:
        name = provider_name(provider)
        options = ort.SessionOptions()
        options.log_severity_level = 4
        # Sessions take turns with each other and with NumPy, so idle threads must not spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.intra_op_num_threads = 1 if once else threads
        if once:
            options.enable_cpu_mem_arena = False
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        loaded = file
        if not once and (constants := constant_part(file)):
            loaded = with_constants(file, Session(constants, once=True).run({}))
        lent = lent_arrays(loaded) if name == _CPU else {}
        self._lent = {key: np.ascontiguousarray(array) for key, array in lent.items()}
        if lent:
            loaded = with_fed_arrays(loaded, lent)
            # In the graph's own order, a layer's drawn weights are made just before they are used.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_mem_pattern = False
        model: str | bytes = str(loaded.path)
        if loaded.path is None or loaded.linked:
            model = loaded.with_references("memory").SerializeToString()
            # onnxruntime borrows these, so they must live as long as the session.
            self._arrays = [np.ascontiguousarray(array) for array in loaded.arrays.values()]
            self._values = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._arrays]
            if self._values:
                options.add_external_initializers(list(loaded.arrays), self._values)
        # TF32 would round products to 10 bits, far more coarsely than the errors that a check measures.
        settings = {"use_tf32": "0"} if name == _CUDA else {}
        self._device = "cuda" if name == _CUDA else "cpu"
        if name != _CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            self._session = ort.InferenceSession(model, options, [(name, settings)], enable_fallback=0)
        except Exception as error:
            cause = readable(error, all_nodes(file.proto.graph.node))
            raise RunError(
                f"onnxruntime cannot load {file.path or 'the model'}: {cause}; export the model again, with "
                "operators, types and shapes that onnxruntime supports"
            ) from error
        if name not in self._session.get_providers():
            raise RunError(f"onnxruntime could not start the provider {provider!r}; check its libraries")
        self.outputs = [value.name for value in file.proto.graph.output]
        self._graph = file.proto.graph
        self._quiet = ort.RunOptions()
        self._quiet.log_severity_level = 4

    def operators_on_cpu(self) -> list[str]:
        """The operators that a provider other than the CPU's left to it."""
        parts = self._session.get_provider_graph_assignment_info()
        return sorted({node.op_type for part in parts if part.ep_name == _CPU for node in part.get_nodes()})

    def run_on_device(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        """Outputs that stay where they were computed, to be fed to another session."""
        binding = self._session.io_binding()
        for name, value in {**self._lent, **feeds}.items():
            binding.bind_cpu_input(name, value)
        for name in self.outputs:
            binding.bind_output(name, self._device)
        self._session.run_with_iobinding(binding)
        return dict(zip(self.outputs, binding.get_outputs(), strict=True))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {**self._lent, **feeds}
        try:
            return dict(zip(self.outputs, self._session.run(self.outputs, feeds, self._quiet), strict=True))
        except Exception as error:
            cause = readable(error, all_nodes(self._graph.node))
            raise RunError(
                f"onnxruntime cannot run the model on these inputs: {cause}; give inputs of the shapes and "
                "values that the model was made for"
            ) from error


def cpu_fallback(file: OnnxFile, provider: str) -> tuple[str, ...]:
    return () if provider_name(provider) == _CPU else tuple(Session(file, provider).operators_on_cpu())


def evaluate(
    layer: Layer, operands: Sequence[Array | None], opsets: Mapping[str, int], provider: str = "cpu"
) -> list[Array]:
    """Computes one layer from the values of its operands."""
    inputs = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    outputs = [f"out{i}" if name else "" for i, name in enumerate(layer.outputs)]
    given = {name: np.asarray(value) for name, value in zip(inputs, operands, strict=True) if name}
    renamed = layer.model_copy(update={"inputs": inputs, "outputs": outputs})
    proto, feeds = model_and_feeds([renamed], given, [*filter(None, outputs)], opsets)
    loader = _one_layer if proto.ByteSize() <= _MOST_KEPT_BYTES else _one_layer.__wrapped__
    return list(loader(proto.SerializeToString(), provider).run(feeds).values())


@lru_cache(maxsize=64)
def _one_layer(model: bytes, provider: str) -> Session:
    """Deep models repeat their layers, and loading one takes far longer than running it."""
    return Session(OnnxFile(ModelProto.FromString(model)), provider, once=True)


@cache
def require_wrapping(provider: str) -> None:
    """The generator needs int32 arithmetic that wraps, which ONNX does not promise."""
    a = np.array([0x7FFFFFF1, -0x6543210F, 0x12345678], np.int32)
    b = np.array([0x735A2D97, -0x21F0AAAD, 0x7FFFFFFF], np.int32)
    for op, expected in (("Add", a + b), ("Mul", a * b)):
        layer = Layer(name=op, op=op, inputs=("a", "b"), outputs=("c",))
        if not np.array_equal(evaluate(layer, [a, b], {"": 18}, provider)[0], expected):
            raise RunError(f"int32 {op} does not wrap on {provider!r}, so filters would be wrong; use cpu")
