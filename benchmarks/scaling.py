"""Shows how conversion time and memory grow with the number of nodes: `python scaling.py TENSORFERRY`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

NODE_COUNTS = (20_000, 200_000)
UNARY = ("Sin", "Tanh", "Sigmoid")


def make_value_info(name: str) -> Any:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 4])


def make_chain(count: int) -> list[Any]:
    return [helper.make_node(UNARY[i % 3], [f"t{i}"], [f"t{i + 1}"]) for i in range(count)]


def make_wide(count: int) -> list[Any]:
    nodes = [helper.make_node("LeakyRelu", ["t0"], [f"b{i}"], alpha=1 / (i + 2)) for i in range(count - 1)]
    return [*nodes, helper.make_node("Concat", [node.output[0] for node in nodes], ["joined"], axis=1)]


def make_loops(count: int) -> list[Any]:
    conditions = [helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []) for name in ("going", "on")]
    iteration = helper.make_tensor_value_info("trip", onnx.TensorProto.INT64, [])
    steps = [helper.make_node("Identity", ["going"], ["on"]), helper.make_node("Sin", ["state"], ["next"])]
    body = helper.make_graph(
        steps, "body", [iteration, conditions[0], make_value_info("state")], [conditions[1], make_value_info("next")]
    )
    return [helper.make_node("Loop", ["trips", "", f"t{i}"], [f"t{i + 1}"], body=body) for i in range(count // 3)]


def measure_conversion(command: str, nodes: list[Any], extension: str) -> tuple[float, float]:
    """Returns the CPU time in seconds and the peak memory in megabytes."""
    inputs = [make_value_info("t0"), helper.make_tensor_value_info("trips", onnx.TensorProto.INT64, [])]
    graph = helper.make_graph(nodes, "main", inputs, [onnx.ValueInfoProto(name=nodes[-1].output[0])])
    with tempfile.TemporaryDirectory() as directory:
        source, usage = Path(directory, "model.onnx"), Path(directory, "usage")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), source)
        arguments = [
            "time",
            "-f",
            "%U %S %M",
            "-o",
            usage,
            command,
            "convert",
            source,
            "-o",
            f"{directory}/out.{extension}",
        ]
        subprocess.run([*map(str, arguments), "--no-verify"], check=True, stdout=subprocess.DEVNULL)
        user, system, peak = map(float, usage.read_text().split())
    return user + system, peak / 1024


def main(command: str) -> None:
    node_factories: list[Callable[[int], list[Any]]] = [make_chain, make_wide, make_loops]
    print("| Graph | Format |", " | ".join(f"{size:,} nodes" for size in NODE_COUNTS), "|\n|---|---|---|---|")
    for make_nodes in node_factories:
        for extension in ("tflite", "onnx"):
            cells = (
                "{:.2f} s, {:.0f} MB".format(*measure_conversion(command, make_nodes(size), extension))
                for size in NODE_COUNTS
            )
            print(f"| {make_nodes.__name__.removeprefix('make_')} | {extension} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
