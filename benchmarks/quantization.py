"""Compares tensorferry's default int8 quantization with other quantizers, using the same calibration data.

    python benchmarks/quantization.py --images PHOTOS --work WORK CASE...

A case is `timm:NAME`, or a directory with a model and a case.json that lists its file, format, inputs (shape and range)
and outputs. TensorFlow models run in LiteRT and are compared with TFLiteConverter. ONNX models run in ONNX Runtime and
are compared with its quantizer; `tf:CASE` first converts one to a SavedModel with onnx2tf. The samples are the case's
eval.npz, random crops of the images, or noise for a non-image input. Everything runs on one core, and times are CPU
times.
"""

import argparse
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from detections import DECODERS, compute_recall
from PIL import Image

COMMAND = os.environ.get("TENSORFERRY", str(Path(__file__).parents[1] / "build/bin/tensorferry"))
TIMED_ROUNDS, TIMED_RUNS = 12, 4
Runner = Callable[[np.ndarray], list[np.ndarray]]


def make_samples(image_directory: Path, spec: dict[str, Any], count: int, seed: int) -> np.ndarray:
    shape, (low, high) = spec["shape"], spec["range"]
    rng = np.random.default_rng(seed)
    if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
        return np.asarray(rng.uniform(low, high, (count, *shape)), spec["dtype"])
    channels_first = shape[1] in (1, 3)
    height, width, channels = (*shape[2:], shape[1]) if channels_first else shape[1:]
    images = [
        Image.open(path).convert("RGB" if channels == 3 else "L")
        for path in sorted(image_directory.glob("*.[jp][pn]g"))
    ]
    samples = []
    for i in range(count):
        image = images[i % len(images)]
        size = np.array(image.size) * rng.uniform(0.4, 1)
        corner = (image.size - size) * rng.uniform(0, 1, 2)
        pixels = np.atleast_3d(np.asarray(image.resize((width, height), box=(*corner, *(corner + size)))))
        samples.append(np.moveaxis(pixels, 2, 0) if channels_first else pixels)
    return np.asarray(np.stack(samples)[:, None] / 255 * (high - low) + low, spec["dtype"], order="C")


def export_timm(name: str, directory: Path) -> None:
    import timm
    import torch

    directory.mkdir(parents=True, exist_ok=True)
    model, example = timm.create_model(name, pretrained=True).eval(), torch.zeros(1, 3, 224, 224)
    torch.onnx.export(
        model, (example,), directory / "model.onnx", input_names=["x"], output_names=["y"], external_data=False
    )
    inputs = {"x": {"shape": list(example.shape), "dtype": "float32", "range": [-2.1, 2.5]}}
    (directory / "case.json").write_text(
        json.dumps({"model": "model.onnx", "format": "onnx", "inputs": inputs, "outputs": ["y"]})
    )


def export_saved_model(source: Path, directory: Path) -> None:
    """Converts an ONNX case to a channels-last SavedModel with onnx2tf."""
    directory.mkdir(parents=True, exist_ok=True)
    spec = json.loads((source / "case.json").read_text())
    [(name, input_spec)] = spec["inputs"].items()
    copy = shutil.copyfile(source / spec["model"], directory / "model.onnx")
    shape = f"{name}:{','.join(map(str, input_spec['shape']))}"
    measure_cpu_seconds(
        ["onnx2tf", "-i", copy, "-o", directory / "saved", "-ois", shape, "-tb", "tf_converter", "-osd"]
    )
    import tensorflow as tf

    signature = tf.saved_model.load(str(directory / "saved")).signatures["serving_default"]
    inputs = {name: input_spec | {"shape": list(signature.inputs[0].shape)}}
    spec = {"model": "saved", "format": "saved_model", "inputs": inputs, "outputs": list(signature.structured_outputs)}
    (directory / "case.json").write_text(json.dumps(spec))


def prepare_case_directory(case: str, work: Path) -> Path:
    kind, _, rest = case.partition(":")
    if kind not in ("timm", "tf"):
        return Path(case)
    directory = work / (rest if kind == "timm" else f"{prepare_case_directory(rest, work).name}-tf")
    if not (directory / "case.json").exists():
        export_timm(rest, directory) if kind == "timm" else export_saved_model(
            prepare_case_directory(rest, work), directory
        )
    return directory


def create_runner(model: Path, spec: dict[str, Any]) -> Runner:
    if model.suffix == ".onnx":
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [info.name for info in session.get_inputs()]
        fixed = {name: np.asarray(x, "float32") for name, x in spec.get("fixed", {}).items() if name in names}
        return lambda x: session.run(spec["outputs"], {names[0]: x} | fixed)

    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=1)
    input_index = interpreter.get_input_details()[0]["index"]
    outputs = [output["index"] for output in interpreter.get_output_details()]
    if spec["format"] == "saved_model":  # TFLiteConverter writes signature outputs in arbitrary order.
        by_key = interpreter.get_signature_runner().get_output_details()
        outputs = [by_key[key]["index"] for key in sorted(by_key)]

    def run_model(x: np.ndarray) -> list[np.ndarray]:
        interpreter.reset_all_variables()
        interpreter.set_tensor(input_index, x)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    interpreter.resize_tensor_input(input_index, next(iter(spec["inputs"].values()))["shape"])
    interpreter.allocate_tensors()
    return run_model


def measure_cpu_seconds(command: list[Any]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError((process.stdout + process.stderr)[-600:])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compute_sqnr(expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]) -> float:
    """Returns the SQNR in dB of each output over all samples, averaged over the outputs."""
    ratios = []
    for expected_output, actual_array in zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True):
        signal = np.asarray(expected_output, "float64")
        ratios.append((signal**2).sum() / max(((np.reshape(actual_array, signal.shape) - signal) ** 2).sum(), 1e-30))
    return float(np.mean(10 * np.log10(ratios)))


def measure_min_latencies(runs: list[Runner], sample: np.ndarray) -> np.ndarray:
    """Interleaves the models' runs, so that machine load affects them equally."""
    times = np.empty((TIMED_ROUNDS, len(runs), TIMED_RUNS))
    for index in np.ndindex(times.shape):
        start_time = time.thread_time()
        runs[index[1]](sample)
        times[index] = time.thread_time() - start_time
    return np.asarray(times.min((0, 2)))


class Case:
    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options, self.work = directory, options, options.work / directory.name
        self.spec = json.loads((directory / "case.json").read_text())
        self.source, self.calibration = directory / self.spec["model"], self.work / "calibration.npy"
        self.work.mkdir(parents=True, exist_ok=True)
        first_input = next(iter(self.spec["inputs"].values()))
        if "eval" in self.spec:
            data = np.load(directory / self.spec["eval"]["file"])
            self.samples, self.labels = data["x"], data["y"]
            first_input["shape"] = list(self.samples.shape[1:])
            np.save(self.calibration, data["calibration"])
        else:
            self.samples, self.labels = make_samples(options.images, first_input, options.tests, seed=1), None
            if not self.calibration.exists():
                np.save(self.calibration, make_samples(options.images, first_input, options.samples, seed=0))
        self.suffix = ".onnx" if self.spec["format"] == "onnx" else ".tflite"
        reference = self.source if self.source.suffix == self.suffix else self.convert_with_peer("float")[0]
        self.expected = list(map(create_runner(reference, self.spec), self.samples))

    def convert_with_peer(self, mode: str) -> tuple[Path, float]:
        """The result is cached in the work directory."""
        output, seconds = self.work / f"peer-{mode}{self.suffix}", self.work / f"peer-{mode}.seconds"
        if not seconds.exists():
            command = [sys.executable, Path(__file__).with_name("quantization_peers.py"), self.directory, output]
            seconds.write_text(str(measure_cpu_seconds(command + ([self.calibration] if mode == "int8" else []))))
        return output, float(seconds.read_text())

    def convert(self, target: str) -> tuple[Path, float]:
        output = self.work / f"{target}.{'tflite' if target == 'litert' else 'onnx'}"
        command = [COMMAND, "convert", self.source, "-o", output, "--target", target, *shlex.split(self.options.extra)]
        command += [f"--input={name}={','.join(map(str, spec['shape']))}" for name, spec in self.spec["inputs"].items()]
        command += [f"--output={name}" for name in self.spec["outputs"]]
        command += [f"--set={name}={json.dumps(x)}" for name, x in self.spec.get("fixed", {}).items()]
        return output, measure_cpu_seconds([*command, "--quantize", "int8", "--calibrate", self.calibration])

    def compute_top1(self, outputs: list[list[np.ndarray]]) -> float:
        return 100 * float(np.mean([y[0].argmax() if y[0].size > 1 else y[0].item() for y in outputs] == self.labels))

    def compare_quantizers(self, names: list[str]) -> None:
        conversions = [self.convert_with_peer("int8") if name == "peer" else self.convert(name) for name in names]
        runs = [create_runner(model, self.spec) for model, _ in conversions]
        latencies = measure_min_latencies(runs, self.samples[0])
        for name, (model, seconds), run, latency in zip(names, conversions, runs, latencies, strict=True):
            actual = list(map(run, self.samples))
            line = f"{self.directory.name:22}{name:7}{compute_sqnr(self.expected, actual):6.1f} dB"
            line += f"{model.stat().st_size / 1e3:9.1f} kB{1e3 * latency:9.3f} ms to run{seconds:7.2f} s to make"
            if self.labels is not None:
                line += f"   top-1 {self.compute_top1(actual):.1f} (float {self.compute_top1(self.expected):.1f})"
            if decode := DECODERS.get(self.directory.name):
                line += "   keeps {:.1%} of {} detections".format(*compute_recall(decode, self.expected, actual))
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--images", type=Path, required=True, help="directory of sample images")
    parser.add_argument("--work", type=Path, required=True, help="cache directory for data and models")
    parser.add_argument("--runs", help="any of peer,litert,onnx (default: peer and its target)")
    parser.add_argument("--samples", type=int, default=100, help="calibration sample count")
    parser.add_argument("--tests", type=int, default=48, help="evaluation sample count")
    parser.add_argument("--extra", default="--no-verify", help="extra arguments for tensorferry")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in options.cases:
        try:
            case = Case(prepare_case_directory(name, options.work), options)
            case.compare_quantizers(
                (options.runs or f"peer,{'onnx' if case.suffix == '.onnx' else 'litert'}").split(",")
            )
        except Exception as error:  # Each runtime has its own exception types.
            print(f"{name} failed: {error}", flush=True)


if __name__ == "__main__":
    main()
