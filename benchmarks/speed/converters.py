"""Builds each converter's command line for a case."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import onnx
from cases import Case

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
TENSORFERRY = os.environ.get("TENSORFERRY", str(SCRIPT_DIRECTORY.parents[1] / "build/bin/tensorferry"))
# The other converters' version pins conflict, so each entry is a separate virtual environment. onnx2tf needs Python
# 3.12.
ENVIRONMENTS = {
    "tensorflow": ["tensorflow-cpu", "tf-keras", "tf2onnx", "onnxslim", "onnxsim"],
    "onnx2tf": ["onnx2tf"],
    "torch": ["litert-torch", "torchvision", "onnx"],
    "plot": ["matplotlib"],
}
TF2ONNX_FLAGS = {"graphdef": "--graphdef", "checkpoint": "--checkpoint", "saved_model": "--saved-model"}
TF2ONNX_FLAGS |= {"keras": "--keras", "tflite": "--tflite"}


def prepare_environment(name: str, work: Path) -> Path:
    """Returns the bin directory of virtual environment `name`, installing the latest releases on first use."""
    bin_directory = work / "environments" / name / "bin"
    if not (bin_directory / "installed").exists():
        subprocess.run([os.environ.get("PEER_PYTHON", "python3.12"), "-m", "venv", bin_directory.parent], check=True)
        subprocess.run([bin_directory / "pip", "install", "--quiet", *ENVIRONMENTS[name]], check=True)
        (bin_directory / "installed").touch()
    return bin_directory


def format_shape(shape: list[int]) -> str:
    return ",".join(map(str, shape))


def make_tensorferry_command(case: Case, output: Path) -> list[str]:
    arguments = [TENSORFERRY, "convert", str(case.model), "-o", str(output)]
    arguments += [f"--input={name}={format_shape(shape)}" for name, shape in case.shapes.items()]
    arguments += [f"--output={name}" for name in case.outputs]
    return arguments + [f"--set={name}={json.dumps(value)}" for name, value in case.fixed.items()]


def list_peers(case: Case, extension: str) -> list[str]:
    if case.format == "onnx":
        return ["onnx2tf"] if extension == "tflite" else ["onnxslim", "onnxsim"]
    if extension == "onnx":
        return ["tf2onnx"] if case.format in TF2ONNX_FLAGS else []
    return {"pt2": ["litert-torch"], "tflite": [], "pbtxt": []}.get(case.format, ["TFLiteConverter"])


def make_tf2onnx_arguments(case: Case) -> list[str]:
    model = str(case.model).removesuffix(".meta") + ".meta" if case.format == "checkpoint" else str(case.model)
    arguments = ["-m", "tf2onnx.convert", TF2ONNX_FLAGS[case.format], model, "--opset", "17"]
    if case.format not in ("graphdef", "checkpoint"):
        return arguments
    tensors = {name: name if ":" in name else f"{name}:0" for name in (*case.inputs, *case.fixed, *case.outputs)}
    inputs = [tensors[name] + (f"[{format_shape(shape)}]" if shape else "") for name, shape in case.shapes.items()]
    inputs += [tensors[name] for name in case.fixed]
    return [*arguments, "--inputs", ",".join(inputs), "--outputs", ",".join(tensors[name] for name in case.outputs)]


def make_shape_arguments(flag: str, case: Case) -> list[str]:
    """Returns `flag` and the shapes of the ONNX inputs whose declared shape differs from the case's."""
    declared = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in onnx.load(case.model).graph.input}
    shapes = [f"{name}:{format_shape(shape)}" for name, shape in case.shapes.items() if shape != declared[name]]
    return [flag, *shapes] if shapes else []


def make_peer_command(peer: str, case: Case, output: Path, work: Path) -> list[str | Path]:
    bin_directory = prepare_environment({"onnx2tf": "onnx2tf", "litert-torch": "torch"}.get(peer, "tensorflow"), work)
    match peer:
        case "onnxslim":
            return [bin_directory / peer, case.model, output, *make_shape_arguments("--input-shapes", case)]
        case "onnxsim":
            return [bin_directory / peer, case.model, output, *make_shape_arguments("--overwrite-input-shape", case)]
        case "onnx2tf":  # onnx2tf overwrites its input file and needs onnxsim on PATH.
            arguments = [
                "-i",
                shutil.copy(case.model, output.parent),
                "-o",
                output.parent,
                *make_shape_arguments("-ois", case),
            ]
            return ["env", f"PATH={bin_directory}:{os.environ['PATH']}", peer, *arguments]
        case "tf2onnx":
            keras = f"TF_USE_LEGACY_KERAS={int(case.format == 'keras' and case.keras_package == 'tf_keras')}"
            return ["env", keras, bin_directory / "python", *make_tf2onnx_arguments(case), "--output", output]
        case _:
            return [bin_directory / "python", SCRIPT_DIRECTORY / "library_peers.py", case.directory, output]
