"""Trains examples/base.onnx, a 64-32-16-10 ReLU classifier, on scikit-learn's handwritten digits.

The digits are by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0). Pixels are
scaled to [0, 1]. Beside the model go the examples that it was not trained on, and their labels.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    nodes, tensors, value = [], [], "pixels"
    for number, (weight, bias) in enumerate(zip(classifier.coefs_, classifier.intercepts_, strict=True), 1):
        name, last = f"dense{number}", number == len(classifier.coefs_)
        tensors.append(numpy_helper.from_array(weight.astype(np.float32), f"{name}.weight"))
        tensors.append(numpy_helper.from_array(bias.astype(np.float32), f"{name}.bias"))
        inputs = [value, f"{name}.weight", f"{name}.bias"]
        nodes.append(helper.make_node("Gemm", inputs, ["logits" if last else f"z{number}"], name))
        if not last:
            nodes.append(helper.make_node("Relu", [f"z{number}"], [value := f"h{number}"], f"relu{number}"))
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [pixels], [logits], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        images / 16, labels, test_size=600, random_state=0
    )
    classifier = MLPClassifier((32, 16), alpha=0.05, max_iter=1000, random_state=0).fit(train, train_labels)
    onnx.save(to_onnx(classifier), HERE / "base.onnx")
    np.savez_compressed(HERE / "digits.npz", pixels=test.astype(np.float32))
    np.save(HERE / "labels.npy", test_labels.astype(np.uint8))
    print(f"Accuracy on {len(test)} unseen digits: {classifier.score(test, test_labels):.1%}")
