#!/usr/bin/env python3
"""Measures `tensorferry verify`: injects one error into each model, converts it, and checks the localization.

Takes directories that each hold a case.json, which names the model and its inputs, outputs and constants. An error
counts only if it changes an output by 1% in the converted file's real runtime. Its node is "named" if it is reported
first, and "listed" if it is among the four that the message shows for one fused layer.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter

COMMAND = os.environ.get("TENSORFERRY", "tensorferry")
ATTEMPTS = 8
Array = Any


@dataclass
class Node:
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]


@dataclass
class Source:
    """A model that can be changed in memory. `constants` maps a tensor to its values and their setter."""

    nodes: list[Node]
    constants: dict[str, tuple[Array, Callable[[Array], None]]]
    attributes: list[tuple[str, Callable[[], None]]]
    serialize: Callable[[], bytes]


def load_onnx(path: Path) -> Source:
    model = onnx.load(path)
    nodes = [Node(n.name or n.output[0], n.op_type, [*n.input], [*n.output]) for n in model.graph.node]
    tensors = {t.name: t for t in model.graph.initializer}
    tensors |= {
        n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant" and n.attribute[0].t.dims
    }

    def make_setter(tensor: Any) -> Callable[[Array], None]:
        return lambda x: tensor.CopyFrom(onnx.numpy_helper.from_array(x, tensor.name))

    def make_mutation(a: Any) -> Callable[[], None] | None:
        swaps = {b"nearest": b"linear", b"linear": b"nearest", b"CRD": b"DCR", b"DCR": b"CRD", b"reflect": b"edge"}
        if a.name == "pads" and len(a.ints) == 4 and a.ints[0] > 0:
            return lambda: a.ints.__setitem__(slice(4), [a.ints[0] - 1, a.ints[1], a.ints[2] + 1, a.ints[3]])
        if a.name in ("alpha", "epsilon"):
            return lambda: setattr(a, "f", a.f + 0.3)
        return (lambda: setattr(a, "s", swaps[a.s])) if a.name == "mode" and a.s in swaps else None

    changes = [
        (node.name, make_mutation(a)) for node, n in zip(nodes, model.graph.node, strict=True) for a in n.attribute
    ]
    constants = {name: (onnx.numpy_helper.to_array(t), make_setter(t)) for name, t in tensors.items()}
    return Source(nodes, constants, [(name, each) for name, each in changes if each], model.SerializeToString)


def load_graphdef(path: Path) -> Source:
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    nodes = [Node(n.name, n.op, [i.split(":")[0] for i in n.input if i[0] != "^"], [n.name]) for n in graph.node]

    def make_setter(node: Any) -> Callable[[Array], None]:
        return lambda x: node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(x))

    def make_mutation(node: Any, key: str) -> Callable[[], None] | None:
        value = node.attr[key]
        if key == "align_corners" and not ("half_pixel_centers" in node.attr and node.attr["half_pixel_centers"].b):
            return lambda: setattr(value, "b", not value.b)
        if key == "half_pixel_centers" and value.b:
            return lambda: setattr(value, "b", False)
        return (lambda: setattr(value, "f", value.f + 0.3)) if key in ("alpha", "epsilon", "iou_threshold") else None

    changes = [(n.name, make_mutation(n, key)) for n in graph.node for key in sorted(n.attr)]
    floats = [n for n in graph.node if n.op == "Const" and n.attr["dtype"].type == 1]
    constants = {n.name: (tf.make_ndarray(n.attr["value"].tensor), make_setter(n)) for n in floats}
    return Source(nodes, constants, [(name, each) for name, each in changes if each], graph.SerializeToString)


def load_tflite(path: Path) -> Source:
    data = bytearray(path.read_bytes())
    model = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    tensors = [graph.Tensors(i) for i in range(graph.TensorsLength())]
    names = [tensor.Name().decode() for tensor in tensors]
    nodes = []
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        inputs, outputs = ([names[i] for i in side if i >= 0] for side in (op.InputsAsNumpy(), op.OutputsAsNumpy()))
        nodes.append(Node(outputs[0], "", inputs, outputs))
    constants: dict[str, tuple[Array, Callable[[Array], None]]] = {}
    for name, tensor in zip(names, tensors, strict=True):
        dtype = {0: "float32", 1: "float16", 3: "uint8", 9: "int8"}.get(tensor.Type())
        if dtype and model.Buffers(tensor.Buffer()).DataLength():
            view = model.Buffers(tensor.Buffer()).DataAsNumpy().view(dtype)
            constants[name] = (view.copy(), partial(np.copyto, view))
    return Source(nodes, constants, [], lambda: bytes(data))


def find_consumers(source: Source, constant: str, inputs: set[str]) -> set[str]:
    """Returns the first nodes that combine `constant`, or a value folded from it, with input-dependent data."""
    data, tainted, consumers = set(inputs), {constant}, set()
    for _ in range(3):  # a GraphDef's nodes are in no particular order
        for node in source.nodes:
            if node.op not in ("Shape", "Size") and data.intersection(node.inputs):
                data.update(node.outputs)
    for _ in range(3):
        for node in source.nodes:
            if node.op not in ("Shape", "Size") and tainted.intersection(node.inputs):
                combines = node.outputs[0] in data and node.op not in ("Merge", "Switch", "Identity")
                consumers.add(node.name) if combines else tainted.update(node.outputs)
    return consumers


def inject_error(source: Source, kind: str, attempt: int, inputs: set[str], rng: Any) -> set[str]:
    """Makes one change of `kind`, and returns the nodes that may be reported for it; none if `kind` does not apply."""
    if kind == "attribute":
        if not source.attributes:
            return set()
        name, change = source.attributes[rng.integers(len(source.attributes))]
        change()
        return {name}
    usable = {
        name: x for name, (x, _) in source.constants.items() if x.dtype.kind == "f" or x.itemsize == 1 and x.size > 64
    }
    anchors = [
        name for name, x in usable.items() if x.any() and any(word in name.lower() for word in ("anchor", "prior"))
    ]
    names = anchors if kind == "anchor" else [name for name, x in usable.items() if x.size > 1 and name not in anchors]
    if not names:
        return set()
    name = sorted(names, key=lambda name: usable[name].size)[rng.integers(max(1, len(names) >> attempt // 3))]
    values = usable[name].copy()
    flat, index = values.reshape(-1), rng.integers(values.size)
    if values.dtype.kind != "f":
        flat.view("uint8")[index] ^= 128
    else:
        flat[index] += 0.2 * flat[index] + 0.02 if kind == "anchor" else np.abs(flat).max() * 2 ** (attempt // 2) + 0.1
    source.constants[name][1](values)
    return find_consumers(source, name, inputs)


def run_model(path: Path, feeds: list[Array]) -> list[Array]:
    if path.suffix == ".onnx":
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = ort.InferenceSession(path, options)
        return list(session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), feeds, strict=True)}))
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for spec, x in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(spec["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(spec["index"]) for spec in interpreter.get_output_details()]


def has_changed_output(before: list[Array], after: list[Array]) -> bool:
    def is_changed(a: Array, b: Array) -> bool:
        a, b = a.astype(float), b.astype(float)
        return bool(a.shape != b.shape or np.abs(a - b).max(initial=0) > 0.01 * np.abs(a).max(initial=1e-6))

    return all(np.isfinite(x).all() for x in after) and any(map(is_changed, before, after))


def measure_case(
    directory: Path, kinds: list[str], target: str, seed: int, work_directory: Path
) -> Iterator[tuple[str, str]]:
    """Yields (kind, outcome): for the unchanged model, then for the first injected error that changes an output."""
    case = json.loads((directory / "case.json").read_text())
    load = {"onnx": load_onnx, "graphdef": load_graphdef, "tflite": load_tflite}.get(case["format"])
    shapes = {name: [size if isinstance(size, int) else 1 for size in x["shape"]] for name, x in case["inputs"].items()}
    flags = [f"--input={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
    flags += [f"--output={name}" for name in case["outputs"]]
    flags += [f"--set={name}={json.dumps(value)}" for name, value in case.get("fixed", {}).items()]
    model, suffix = directory / case["model"], ".tflite" if target == "litert" else ".onnx"
    unchanged_path, changed_path = work_directory / f"unchanged{suffix}", work_directory / f"changed{suffix}"

    def try_convert(path: Path, output: Path) -> bool:
        command = [COMMAND, "convert", path, "-o", output, "--no-verify", *flags]
        return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0

    def run_verify(output: Path) -> Any:
        process = subprocess.run([COMMAND, "verify", str(model), str(output), "--json", *flags], capture_output=True)
        return json.loads(process.stdout).get("check", {"verdict": "error", "divergence": None})

    if not try_convert(model, unchanged_path):
        return
    yield "unchanged", run_verify(unchanged_path)["verdict"]
    if not load:
        return
    rng = np.random.default_rng(seed)
    feeds = [
        np.asarray(np.interp(rng.random(shapes[n]), (0, 1), x.get("range", (0, 1)))).astype(x["dtype"])
        for n, x in case["inputs"].items()
    ]
    before = run_model(unchanged_path, feeds)
    for kind, attempt in ((kind, attempt) for kind in kinds for attempt in range(ATTEMPTS)):
        source = load(model)
        expected_nodes = inject_error(
            source, kind, attempt, {name.removesuffix(":0") for name in shapes} | set(shapes), rng
        )
        if not expected_nodes:
            continue
        (work_directory / "changed").write_bytes(source.serialize())
        if try_convert(work_directory / "changed", changed_path) and has_changed_output(
            before, run_model(changed_path, feeds)
        ):
            verification = run_verify(changed_path)
            named = (verification["divergence"] or {"nodes": []})["nodes"]
            if expected_nodes.intersection(named[:4]):
                yield kind, "named" if named[0] in expected_nodes else "listed"
            else:
                yield kind, f"missed: {verification['verdict']}, {named[:4]} for {sorted(expected_nodes)[:4]}"
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a directory for each case's changed and converted files")
    parser.add_argument("--seed", type=int, default=0, help="chooses each case's target and injected error")
    arguments = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for directory in arguments.cases:
            seed = zlib.crc32(directory.name.encode(), arguments.seed)
            work_directory = (arguments.keep or Path(scratch)) / f"{directory.parent.name}-{directory.name}"
            work_directory.mkdir(parents=True, exist_ok=True)
            kinds = ["anchor", *(["attribute", "weight"] if seed % 2 else ["weight", "attribute"])]
            target = "onnx" if seed // 2 % 3 == 0 else "litert"
            for kind, outcome in measure_case(directory, kinds, target, seed, work_directory):
                print(f"{directory.name:32}{target:8}{kind:11}{outcome}", flush=True)
                counts[kind, outcome.split(":")[0]] += 1
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:4} {kind} {outcome}")


if __name__ == "__main__":
    main()
