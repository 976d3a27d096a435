"""Runs one model in its own framework. The job, the inputs and the results are files in this script's directory."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DIRECTORY = Path(__file__).parent
JOB = json.loads((DIRECTORY / "job.json").read_text())
MODEL = Path(os.fsdecode((DIRECTORY / "path").read_bytes()))
OUTPUTS: list[str] = JOB["outputs"]
NO_SUBGRAPH_MESSAGE = "it cannot feed or fetch intermediate tensors"
Feeds = dict[str, Any]
result = {"runtime": "", "failure": ""}


def save_result(**changes: str) -> None:
    result.update(changes)
    (DIRECTORY / "result.json").write_text(json.dumps(result))


def import_framework(framework: str, *modules: str) -> Any:
    """Imports the first installed one of `modules`. If there is none, exits without a result."""
    for name in modules:
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        version = getattr(importlib.import_module(name.partition(".")[0]), "__version__", "")
        save_result(runtime=f"{framework} {version}".strip(), failure="it crashed")
        return module
    raise SystemExit


def run_onnx(feeds: Feeds) -> list[Any]:
    ort = import_framework("ONNX Runtime", "onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(MODEL.parent))
    session = ort.InferenceSession(str(MODEL), options, providers=["CPUExecutionProvider"])
    if {spec.name for spec in session.get_inputs()} != feeds.keys() or set(OUTPUTS) - {
        spec.name for spec in session.get_outputs()
    }:
        session = ort.InferenceSession(extract_onnx_subgraph(feeds), options, providers=["CPUExecutionProvider"])
    names = {"tensor(float)": "float32", "tensor(double)": "float64"}
    dtypes = {spec.name: names.get(spec.type, spec.type[len("tensor(") : -1]) for spec in session.get_inputs()}
    return list(session.run(OUTPUTS, {name: x.astype(dtypes[name]) for name, x in feeds.items()}))


def extract_onnx_subgraph(feeds: Feeds) -> bytes:
    onnx = importlib.import_module("onnx")
    model = onnx.load(str(MODEL), load_external_data=False)
    graph, helper = model.graph, onnx.helper

    def get_input_names(node: Any) -> list[str]:
        inner = [name for attribute in node.attribute for each in attribute.g.node for name in get_input_names(each)]
        return [*node.input, *inner]

    needed, kept = set(OUTPUTS), []
    for node in reversed(graph.node):
        if needed.intersection(node.output) - feeds.keys():
            needed.update(get_input_names(node))
            kept.append(node)
    declared = {spec.name: spec.type.tensor_type.elem_type for spec in graph.input}
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, declared.get(name) or onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None
        )
        for name, x in feeds.items()
    ]
    weights = [weight for weight in graph.initializer if weight.name not in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in OUTPUTS]
    subgraph = helper.make_graph(kept[::-1], graph.name, inputs, outputs, weights)
    model.ir_version = max(model.ir_version, 4)
    graph.CopyFrom(subgraph)
    return bytes(model.SerializeToString())


def run_litert(feeds: Feeds) -> list[Any]:
    module = import_framework(
        "LiteRT", "ai_edge_litert.interpreter", "tflite_runtime.interpreter", "tensorflow.lite.python.interpreter"
    )
    interpreter = module.Interpreter(str(MODEL))
    specs = {spec["name"]: spec for spec in interpreter.get_input_details() + interpreter.get_output_details()}
    signatures = list(interpreter.get_signature_list())
    if signatures:
        runner = interpreter.get_signature_runner(signatures[0])
        specs = {**runner.get_input_details(), **runner.get_output_details(), **specs}
        del runner  # the interpreter does not run while references to its tensors exist
    if (feeds.keys() | OUTPUTS) - specs.keys():
        raise ValueError(NO_SUBGRAPH_MESSAGE)
    for name, x in feeds.items():
        if x.shape != tuple(specs[name]["shape"]) and x.ndim > 0:
            interpreter.resize_tensor_input(specs[name]["index"], x.shape)
    interpreter.allocate_tensors()
    for name, x in feeds.items():
        interpreter.set_tensor(specs[name]["index"], x.astype(specs[name]["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(specs[name]["index"]) for name in OUTPUTS]


def load_tensorflow_model(tf: Any, session: Any) -> dict[str, str]:
    """Loads the model into `session`, and returns the tensor name for each key of its signature."""
    if "SavedModel" in JOB["format"]:
        signatures = tf.saved_model.load(session, JOB["tags"] or ["serve"], str(MODEL.parent)).signature_def
        keys = sorted((key for key in signatures if not key.startswith("__")), key=lambda key: key != "serving_default")
        selected = [signatures[JOB["signature"] or key] for key in keys[:1]]
        return {key: info.name for each in selected for key, info in [*each.inputs.items(), *each.outputs.items()]}
    is_checkpoint = "checkpoint" in JOB["format"]
    message = tf.MetaGraphDef() if is_checkpoint else tf.GraphDef()
    try:
        message.ParseFromString(MODEL.read_bytes())
    except importlib.import_module("google.protobuf.message").DecodeError:
        importlib.import_module("google.protobuf.text_format").Parse(MODEL.read_text(), message)
    for node in (message.graph_def if is_checkpoint else message).node:
        node.device = ""
        node.attr.pop("_output_shapes", None)  # TensorFlow rejects some that its older versions wrote
    if is_checkpoint:
        tf.train.import_meta_graph(message).restore(session, str(MODEL.with_suffix("")))
    else:
        tf.import_graph_def(message, name="")
    return {}


def run_tensorflow(feeds: Feeds) -> list[Any]:
    tf = import_framework("TensorFlow", "tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        aliases = load_tensorflow_model(tf, session)

        def get_tensor_name(name: str) -> str:
            return aliases.get(name) or (name if ":" in name else name + ":0")

        first, second = (
            session.run([*map(get_tensor_name, OUTPUTS)], {get_tensor_name(n): x for n, x in feeds.items()})
            for _ in "12"
        )
    if not all(np.allclose(a, b, rtol=1e-2, atol=1e-4, equal_nan=True) for a, b in zip(first, second, strict=True)):
        raise ValueError("its outputs differ between runs, as with active dropout")
    return list(first)


def run_positionally(run: Callable[[list[Any]], list[Any]], feeds: Feeds) -> list[Any]:
    """For a framework that takes all inputs and returns all outputs positionally."""
    if feeds.keys() != set(JOB["model_inputs"]) or set(OUTPUTS) - set(JOB["model_outputs"]):
        raise ValueError(NO_SUBGRAPH_MESSAGE)
    outputs = run([feeds[name] for name in JOB["model_inputs"]])
    return [outputs[JOB["model_outputs"].index(name)] for name in OUTPUTS]


def run_keras(feeds: Feeds) -> list[Any]:
    is_zip = zipfile.is_zipfile(MODEL)
    if is_zip:
        version = json.loads(zipfile.ZipFile(MODEL).read("metadata.json"))["keras_version"]
    else:
        version = import_framework("h5py", "h5py").File(MODEL).attrs.get("keras_version", "2")
    keras = import_framework("Keras", *(["keras"] if str(version).startswith("3") else ["tf_keras", "keras"]))
    # Keras selects the format by file extension.
    path = shutil.copy(MODEL, DIRECTORY / ("model.keras" if is_zip else "model.h5"))
    model = keras.models.load_model(str(path), compile=False)
    trees = getattr(keras, "tree", None) or importlib.import_module("tensorflow").nest
    return run_positionally(lambda xs: trees.flatten(model(xs if len(xs) > 1 else xs[0], training=False)), feeds)


def run_pytorch(feeds: Feeds) -> list[Any]:
    torch = import_framework("PyTorch", "torch")
    program = torch.export.load(str(MODEL))
    trees = importlib.import_module("torch.utils._pytree")

    def run_program(inputs: list[Any]) -> list[Any]:
        arguments, keywords = trees.tree_unflatten([*map(torch.from_numpy, inputs)], program.call_spec.in_spec)
        with torch.no_grad():
            outputs = trees.tree_leaves(program.module()(*arguments, **keywords))
        tensors = [torch.as_tensor(y) for y in outputs if y is not None]
        return [y.float() if y.dtype == torch.bfloat16 else y for y in tensors]

    return run_positionally(run_program, feeds)


def read_feeds() -> Feeds:
    feeds = {}
    for index, spec in enumerate(JOB["inputs"]):
        kind, bits = spec["dtype"][0], spec["dtype"][1:]
        dtype = "bool" if kind == "b" else f"{kind}{int(bits) // 8}"
        feeds[spec["name"]] = np.fromfile(DIRECTORY / f"input{index}", dtype).reshape(spec["shape"])
    return feeds


def main() -> None:
    runners = {"ONNX": run_onnx, "TFLite": run_litert, "Keras": run_keras, "PyTorch": run_pytorch}
    run = next((runner for name, runner in runners.items() if name in JOB["format"]), run_tensorflow)
    try:
        for index, y in enumerate(run(read_feeds())):
            np.save(DIRECTORY / f"output{index}.npy", np.asarray(y), allow_pickle=False)
        save_result(failure="")
    except Exception as error:  # each framework raises types of its own
        lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
        failure = " ".join(lines[:1] + lines[1:][-2:])[:500] or type(error).__name__
        save_result(failure=failure + ("; give it a value with <option:set>" if "must feed a value" in failure else ""))


main()
