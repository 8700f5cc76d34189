"""Gradients by filters and by inputs, in NumPy, from the activations that onnxruntime gives."""
