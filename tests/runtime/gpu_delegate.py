"""Runs TFLite files in LiteRT's GPU delegate, on the software Vulkan device that comes with Debian's Chromium.

`python gpu_delegate.py FILE...` prints each file's delegated op count and its error relative to the CPU result.
"""

import os
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.options import Options
from harness import make_floats, run_litert

DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
os.environ["VK_ICD_FILENAMES"] = str(DRIVER)


class GpuRunner:
    def __init__(self, model):
        accelerators = HardwareAccelerator.GPU | HardwareAccelerator.CPU
        options = Options(hardware_accelerators=accelerators, gpu_options=GpuOptions(enforce_f32=True))
        self.model, self.compiled = model, CompiledModel.from_buffer(model, options=options)
        metrics = self.compiled.get_delegation_metrics()
        gpu_metrics = (
            accelerator
            for accelerator in metrics["accelerators"]
            if accelerator["hardware_type"] == HardwareAccelerator.GPU
        )
        self.ops, self.ops_on_gpu = (
            metrics["total_node_count"],
            sum(accelerator["delegated_node_count"] for accelerator in gpu_metrics),
        )

    def run(self, feeds):
        interpreter, signature = Interpreter(model_content=self.model), "serving_default"
        inputs = {name: self.compiled.create_input_buffer_by_name(signature, name) for name in feeds}
        for name, x in feeds.items():
            inputs[name].write(x)
        details = interpreter.get_output_details()
        outputs = {
            detail["name"]: self.compiled.create_output_buffer_by_name(signature, detail["name"]) for detail in details
        }
        self.compiled.run_by_name(signature, inputs, outputs)
        return [outputs[s["name"]].read(int(s["shape"].prod()), s["dtype"]).reshape(s["shape"]) for s in details]


if __name__ == "__main__":
    for file in sys.argv[1:]:
        gpu = GpuRunner(Path(file).read_bytes())
        print(file, f"{gpu.ops_on_gpu} of {gpu.ops} ops on the GPU", end=", ", flush=True)
        details = Interpreter(file).get_input_details()
        feeds = {
            detail["name"]: make_floats(*detail["shape"], low=0, high=1).astype(detail["dtype"]) for detail in details
        }
        pairs = zip(gpu.run(feeds), run_litert(gpu.model, feeds), strict=True)
        print(f"relative error {max(np.abs(y - z).max() / np.abs(z).max() for y, z in pairs):.1e}")
