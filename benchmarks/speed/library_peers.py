"""Runs the converters that have no CLI: `python library_peers.py CASE OUTPUT`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from cases import Case, read_case


def load_frozen_graph(case: Case, outputs: list[str]) -> Any:
    import tensorflow.compat.v1 as tf

    if case.format == "graphdef":
        return tf.GraphDef.FromString(case.model.read_bytes())
    prefix = str(case.model).removesuffix(".meta")
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(f"{prefix}.meta", clear_devices=True).restore(session, prefix)
        return tf.graph_util.convert_variables_to_constants(session, session.graph_def, outputs)


def run_tflite_converter(case: Case) -> bytes:
    import tensorflow as tf

    if case.format == "saved_model":
        return tf.lite.TFLiteConverter.from_saved_model(str(case.model)).convert()
    if case.format == "keras":
        model = importlib.import_module(case.keras_package).models.load_model(case.model, compile=False)
        return tf.lite.TFLiteConverter.from_keras_model(model).convert()
    outputs = [name.removesuffix(":0") for name in case.outputs]
    inputs = [(name.removesuffix(":0"), shape) for name, shape in case.shapes.items()]
    graph = load_frozen_graph(case, outputs)
    for node in graph.node:
        for name in {node.name, f"{node.name}:0"} & set(case.fixed):
            value = tf.make_tensor_proto(case.fixed[name], node.attr["dtype"].type)
            attributes = {"dtype": node.attr["dtype"], "value": tf.compat.v1.AttrValue(tensor=value)}
            node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="Const", attr=attributes))
    Path("frozen.pb").write_bytes(graph.SerializeToString())
    names = [name for name, _ in inputs]
    return tf.compat.v1.lite.TFLiteConverter.from_frozen_graph("frozen.pb", names, outputs, dict(inputs)).convert()


def run_litert_torch(case: Case, output: Path) -> None:
    import litert_torch
    import torch

    examples = tuple(torch.rand(shape) for shape in case.shapes.values())
    litert_torch.convert(torch.export.load(case.model).module(), examples).export(str(output))


if __name__ == "__main__":
    source, destination = read_case(Path(sys.argv[1])), Path(sys.argv[2])
    if source.format == "pt2":
        run_litert_torch(source, destination)
    else:
        destination.write_bytes(run_tflite_converter(source))
