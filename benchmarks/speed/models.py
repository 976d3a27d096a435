"""Writes the default benchmark cases, with seeded weights: `python models.py torchvision|keras DIRECTORY`."""

import json
import sys
from pathlib import Path

TORCHVISION = ("densenet121", "efficientnet_v2_s", "googlenet", "mnasnet1_0", "regnet_y_400mf", "vit_b_32")
PT2_MODELS = ("mnasnet1_0", "regnet_y_400mf", "vit_b_32")
KERAS = ("EfficientNetV2B0", "MobileNetV3Large", "NASNetMobile")


def write_case(model: Path, kind: str, name: str, shape: list[int], outputs: list[str]) -> None:
    inputs = {name: {"shape": shape, "dtype": "float32", "range": [0, 1]}}
    spec = {"model": model.name, "format": kind, "inputs": inputs, "outputs": outputs}
    model.with_name("case.json").write_text(json.dumps(spec))


def write_torchvision(directory: Path) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    x = torch.rand(1, 3, 224, 224)
    for name in TORCHVISION:
        model = torchvision.models.get_model(name)
        # Perturb the parameters, since a converter could eliminate layers whose weights are all 0 or 1.
        for parameter in model.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
        model(torch.rand(2, 3, 224, 224))
        model.eval()

        path = directory / name / "model.onnx"
        path.parent.mkdir(parents=True)
        torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], opset_version=17, dynamo=False)
        write_case(path, "onnx", "x", list(x.shape), ["y"])
        if name in PT2_MODELS:
            path = directory / f"{name}-pt2" / "model.pt2"
            path.parent.mkdir()
            torch.export.save(torch.export.export(model, (x,)), path)
            write_case(path, "pt2", "x", list(x.shape), [])


def write_keras(directory: Path) -> None:
    import keras
    import numpy as np
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    shape = [1, 224, 224, 3]
    for name in KERAS:
        model = getattr(keras.applications, name)(weights=None, input_shape=tuple(shape[1:]))
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0
                layer.set_weights([w + np.random.uniform(0, 0.1, w.shape) for w in layer.get_weights()])
        model(np.random.rand(2, *shape[1:]), training=True)
        path = directory / name / "model"
        model.export(path, input_signature=[tf.TensorSpec(shape, name="x")], verbose=False)
        write_case(path, "saved_model", "x", shape, ["output_0"])


if __name__ == "__main__":
    {"torchvision": write_torchvision, "keras": write_keras}[sys.argv[1]](Path(sys.argv[2]))
