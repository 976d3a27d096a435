"""Compares full-size models of torchvision and transformers, with seeded weights, with the conversions of their .pt2.

Too slow for the default run, and it needs transformers too:

    python tests/runtime/check_pytorch_models.py DIRECTORY [NAME ...]

The archives and PyTorch's results are cached in DIRECTORY.
"""

import sys
from pathlib import Path

import numpy as np
from harness import FORMATS, ConvertedModel, make_floats, make_ints

CLASSIFIERS = (
    *("mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "resnet50"),
    *("shufflenet_v2_x1_0", "convnext_tiny", "swin_t", "vit_b_16"),
)
SEGMENTERS = ("deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large")
MODELS = (*CLASSIFIERS, *SEGMENTERS, "bert", "whisper_encoder")
TOLERANCE = 1e-3


def make_inputs(name, seed):
    """For BERT, the batch size and sequence length depend on `seed`."""
    if name == "bert":
        tokens = make_ints(2 + seed, 16 - 5 * seed, low=1, high=30000, dtype="int64")
        return [tokens, (tokens % 5 > 0).astype("int64")]
    if name == "whisper_encoder":
        return [make_floats(1, 80, 3000, seed=seed)]
    side = 224 if name in CLASSIFIERS else 520
    return [make_floats(1, 3, side, side, seed=seed) * make_floats(1, 3, side, 1, low=0.2, high=1, seed=seed)]


def build_model(name):
    if name in CLASSIFIERS or name in SEGMENTERS:
        import torchvision

        return torchvision.models.get_model(name, **({"weights_backbone": None} if name in SEGMENTERS else {}))
    import transformers

    if name == "bert":
        return transformers.BertModel(transformers.BertConfig())
    return transformers.WhisperModel(transformers.WhisperConfig()).encoder


def build_seeded_model(name):
    """Randomizes constant parameters and fits the batch norm statistics, so that every layer affects the output."""
    import torch

    torch.manual_seed(0)
    model = build_model(name).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter += torch.randn_like(parameter) * (0.1 if parameter.squeeze().dim() == 1 else 0.02)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        model(torch.cat([torch.tensor(make_inputs(name, seed)[0][..., :224, :224]) for seed in range(8)]))
    return model.eval()


def export_model(name, directory):
    import torch
    from torch.utils._pytree import tree_leaves

    model = build_seeded_model(name)
    runs = [tuple(map(torch.tensor, make_inputs(name, seed))) for seed in (0, 1)]
    dynamic_shapes = [(torch.export.Dim.DYNAMIC,) * 2] * 2 if name == "bert" else None
    torch.export.save(torch.export.export(model, runs[0], dynamic_shapes=dynamic_shapes), directory / f"{name}.pt2")
    for seed, inputs in enumerate(runs):
        np.savez(directory / f"{name}.{seed}.npz", *(y.numpy() for y in tree_leaves(model(*inputs))))


def check_model(name, directory):
    """Prints the maximum error for each format, relative to the output's maximum magnitude."""
    errors = dict.fromkeys(FORMATS, 0.0)
    for target in FORMATS:
        converted = ConvertedModel(directory / f"{name}.pt2", target)
        names = [tensor["name"] for tensor in converted.report["inputs"]]
        for seed in (0, 1):
            feeds = dict(zip(names, make_inputs(name, seed), strict=True))
            expected = np.load(directory / f"{name}.{seed}.npz").values()
            for actual_array, expected_array in zip(converted.run(feeds), expected, strict=True):
                assert actual_array.shape == expected_array.shape
                errors[target] = np.maximum(
                    errors[target], np.abs(actual_array - expected_array).max() / np.abs(expected_array).max()
                )
    print(f"{name:30}", *(f"{target}={error:.1e}" for target, error in errors.items()), flush=True)
    return all(error < TOLERANCE for error in errors.values())


if __name__ == "__main__":
    directory, names = Path(sys.argv[1]), sys.argv[2:] or MODELS
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (directory / f"{name}.1.npz").exists():
            export_model(name, directory)
    passed = [check_model(name, directory) for name in names]
    sys.exit(0 if all(passed) else 1)
