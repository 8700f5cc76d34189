"""LeNet, ResNet-18 and MiniLM: each as an ONNX file, as a PyTorch module, and with real inputs."""

import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import skimage
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import duacompiler as duac
from benchmarks.common import real_model, scratch

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry", "retina")


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    data: Path
    module: nn.Module

    def feeds(self, rows: int) -> dict[str, np.ndarray]:
        return {name: values[:rows] for name, values in np.load(self.data).items()}

    def forward(self, rows: int) -> Callable[[], object]:
        tensors = [torch.from_numpy(values) for values in self.feeds(rows).values()]
        return torch.inference_mode()(lambda: self.module(*tensors))


def lenet() -> Subject:
    path, digits = real_model("mnist_lenet_300_200_100")
    model, layers = duac.load(path), [nn.Flatten()]
    for edge in duac.edges(model.network):
        layers += [nn.Linear(edge.units_in, edge.units_out), nn.ReLU()]
        layers[-2].load_state_dict({"weight": torch.tensor(edge.weight), "bias": torch.tensor(edge.bias)})
    np.savez(scratch("digits.npz"), **{model.network.inputs[0].name: np.load(digits)})
    return Subject("LeNet-300-200-100", path, scratch("digits.npz"), nn.Sequential(*layers[:-1]))


class Block(nn.Module):
    def __init__(self, below: int, width: int) -> None:
        super().__init__()
        stride = width // below
        self.conv1, self.bn1 = nn.Conv2d(below, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(below, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet() -> Subject:
    """timm's pretrained weights, on random crops of the photographs that scikit-image ships."""
    stages = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    stages |= {"relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    for number, width in enumerate((64, 128, 256, 512), 1):
        stages[f"layer{number}"] = nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
    stages |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    module = nn.Sequential(OrderedDict(stages)).eval()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    path, data = scratch("resnet18.onnx"), scratch("photos.npz")
    if not data.exists():
        names = {"input_names": ["image"], "output_names": ["logits"]}
        axes = {name: {0: "batch"} for name in ("image", "logits")}
        torch.onnx.export(module, torch.zeros(1, 3, 224, 224), path, dynamo=False, dynamic_axes=axes, **names)
        photos, rng, crops = [getattr(skimage.data, name)() for name in PHOTOS], np.random.default_rng(0), []
        for photo in photos * 60:
            side = rng.integers(150, min(photo.shape[:2]))
            top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
            crop = skimage.transform.resize(photo[top : top + side, left : left + side], (224, 224))
            crops.append(((crop - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1))
        np.savez(data, image=np.array(crops, np.float32))
    return Subject("ResNet-18", path, data, module)


def small_resnet() -> Subject:
    """The same network on the crops at a third of their size, so that a draw on all rows is affordable."""
    whole, path, data = resnet(), scratch("resnet18_75.onnx"), scratch("photos_75.npz")
    if not data.exists():
        model = onnx.load(whole.path)
        for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            axis.dim_value = 75
        onnx.save(model, path)
        np.savez(data, image=np.load(whole.data)["image"][:, :, ::3, ::3])
    return replace(whole, name="ResNet-18 at 75 pixels", path=path, data=data)


def minilm() -> Subject:
    """The published ONNX export, on sentences of Python's own manual, 32 tokens each."""
    name, data = "sentence-transformers/all-MiniLM-L6-v2", scratch("sentences.npz")
    if not data.exists():
        sentences = sorted(
            set(re.findall(r"[A-Z][a-z][\w ,’()-]{60,200}\.", " ".join(" ".join(topics.values()).split())))
        )
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            sentences, padding="max_length", truncation=True, max_length=32, return_tensors="np"
        )
        np.savez(data, **{key: tokens[key] for key in ("input_ids", "attention_mask", "token_type_ids")})
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return Subject("MiniLM", path, data, transformers.AutoModel.from_pretrained(name).eval())
