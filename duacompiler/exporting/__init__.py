"""From the IR to an ONNX graph, with the sampler that draws its filters."""
