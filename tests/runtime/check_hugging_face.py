"""Exports full-size models with PyTorch, converts them, and compares the results with ONNX Runtime on the export.

Not part of the default run, since it downloads about 1 GB. It needs torch, onnxscript, transformers and timm:

    python tests/runtime/check_hugging_face.py DIRECTORY [NAME ...]

Exports are cached in DIRECTORY.
"""

import sys
from pathlib import Path

import numpy as np
from harness import FORMATS, ConvertedModel, assert_outputs_close, make_floats, make_ints, run_onnx


def make_token_feeds(batch, length):
    mask = np.ones((batch, length), "int64")
    mask[-1, length // 2 :] = 0
    return {"input_ids": make_ints(batch, length, low=1000, high=20000, dtype="int64"), "attention_mask": mask}


def make_image_feed_factory(size):
    return lambda batch, _: {"pixel_values": make_floats(batch, 3, size, size)}


def make_spectrogram_feeds(batch, _):
    return {"input_features": make_floats(batch, 80, 3000)}


# (Hub model ID, loader class, input factory taking a batch size and a sequence length, output names)
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", make_token_feeds, ["last_hidden_state"]),
    "bert": ("google-bert/bert-base-uncased", "AutoModel", make_token_feeds, ["last_hidden_state", "pooler_output"]),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", make_image_feed_factory(224), ["logits"]),
    "whisper": ("openai/whisper-tiny", "AutoModel", make_spectrogram_feeds, ["last_hidden_state"]),
    "detr": (
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        make_image_feed_factory(320),
        ["logits", "pred_boxes"],
    ),
}


def export_model(name, path):
    import torch
    import transformers

    source, loader, inputs, outputs = MODELS[name]
    model = getattr(transformers, loader).from_pretrained(source)
    feeds = inputs(2, 12)

    class OutputSelector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model.encoder if name == "whisper" else model

        def forward(self, arguments):
            result = self.model(**dict(zip(feeds, arguments, strict=True)))
            return tuple(result[key] for key in outputs)

    dynamic_axes = {0: "batch", 1: "length"} if inputs is make_token_feeds else {0: "batch"}
    torch.onnx.export(
        OutputSelector().eval(),
        ([torch.from_numpy(x) for x in feeds.values()],),
        path,
        input_names=list(feeds),
        output_names=outputs,
        dynamic_shapes=([dynamic_axes] * len(feeds),),
        verbose=False,
    )


def check_model(name, path):
    inputs = MODELS[name][2]
    runs = [(feeds, run_onnx(str(path), feeds)) for feeds in (inputs(1, 20), inputs(3, 7))]
    for target in FORMATS:
        converted = ConvertedModel(path, target)
        errors = []
        for feeds, expected in runs:
            actual = converted.run(feeds)
            assert_outputs_close(actual, expected, f"{name} to {target}", tolerance=1e-3)
            errors += [np.abs(x - y).max() / np.abs(y).max() for x, y in zip(actual, expected, strict=True)]
        print(f"{name} to {target}: {len(converted.ops)} ops, largest relative error {max(errors):.1e}", flush=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        path = Path(sys.argv[1], f"{name}.onnx")
        if not path.exists():
            export_model(name, path)
        check_model(name, path)
