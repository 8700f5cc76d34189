"""`duac run`: the outputs of several draws."""

import math
import time
from typing import Unpack

import numpy as np

from duacompiler.api.inputs import ModelSource, protect, read_compiled
from duacompiler.checking.contract import CONTRACT_KEY, Contract
from duacompiler.checking.cost import announce
from duacompiler.data.dataset import Dataset
from duacompiler.files import staged
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.storage import write_arrays
from duacompiler.options.keywords import RunKeywords
from duacompiler.options.networks import RunOptions
from duacompiler.progress import progress
from duacompiler.runtime.batching import find_batching
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.examples import batch_axis
from duacompiler.runtime.manifest import read_metadata
from duacompiler.runtime.protos import to_port
from duacompiler.runtime.runner import Runner
from duacompiler.runtime.session import provider_name, require_wrapping
from duacompiler.seeds import generator

MAX_RESULT_BYTES = 2**33
_TIMED_DRAWS = 3  # The first loads the model, and the second lays out its memory.


def run(compiled: ModelSource, **keywords: Unpack[RunKeywords]) -> dict[str, Array]:
    """Each output for all of `data` under each of `draws` draws, with a leading axis of draws.

    The examples lie along the output's own batch axis, or without one, along a new axis after the draws.
    """
    options = RunOptions(**keywords)
    provider_name(options.provider)
    require_wrapping(options.provider)
    file, _ = read_compiled(compiled)
    protect([options.output], *file.parts, options.data)
    network, draws = Steerable.of(file), options.draws or 1
    ports = [port for port in map(to_port, network.file.inputs) if port.name not in network.filter_names]
    contract = read_metadata(file, CONTRACT_KEY, Contract)
    dataset = Dataset(options.data, None, ports, options.shape, columns=contract.columns if contract else ())
    examples, rng = dataset.take(np.arange(dataset.size)), generator(options.seed, "run")
    batching = find_batching(network.file, examples, options.provider, network.draw(rng))
    runner = Runner(network.file, batching, options.provider)
    results: dict[str, Array] = {}
    pace = math.inf
    with progress("Running", draws) as advance:
        for draw in range(draws):
            start = time.perf_counter()
            outputs = runner.run(examples, network.draw(rng))
            pace = min(pace, time.perf_counter() - start)
            if draw == _TIMED_DRAWS - 1:
                remedy = "lower --draws, give fewer rows"
                announce(f"running {draws:,} draws", pace * draws, remedy, options.max_hours)
            if (size := draws * sum(y.nbytes for y in outputs.values())) > MAX_RESULT_BYTES:
                raise TooLargeError(
                    f"the outputs would take {size / 2**30:,.0f} GB, past the limit of "
                    f"{MAX_RESULT_BYTES >> 30}; ask for fewer --draws at a time, each run with its own --seed"
                )
            for name, y in outputs.items():
                if name not in results:
                    results[name] = np.empty((draws, *y.shape), y.dtype)
                results[name] = results[name].astype(np.result_type(results[name], y), copy=False)
                results[name][draw] = y
            advance(1)
    for port in map(to_port, file.proto.graph.output):
        axis = batching.outputs.get(port.name) if batching else batch_axis(port)
        if axis is not None and results[port.name].shape[axis + 2 : axis + 3] == (1,):
            results[port.name] = results[port.name].swapaxes(1, axis + 2)[:, 0]
    if options.output:
        with staged() as staging, staging.open(options.output) as stream:
            write_arrays(results.items(), stream)
    return results
