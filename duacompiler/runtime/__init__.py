"""ONNX files, and onnxruntime sessions that run them on examples."""
