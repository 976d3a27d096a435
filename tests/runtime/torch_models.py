"""Exports PyTorch functions and modules, and compares their conversions with PyTorch itself."""

import io

import torch
from harness import FORMATS, ConvertedModel, assert_outputs_close
from torch.utils._pytree import tree_leaves


class FunctionModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


def to_tensors(arrays):
    return tuple(torch.tensor(x) for x in arrays)


def export_program(model, *arrays, dynamic_shapes=None):
    """`model` is a module or a function. `dynamic_shapes` has a dictionary of dynamic axes for each input."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic_shapes = FunctionModule(model), dynamic_shapes and (dynamic_shapes,)
    return torch.export.export(model, to_tensors(arrays), dynamic_shapes=dynamic_shapes)


def serialize_program(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def run_torch(model, arrays):
    with torch.no_grad():
        return [torch.as_tensor(y).numpy() for y in tree_leaves(model(*to_tensors(arrays))) if y is not None]


def assert_program_matches(program, model, *runs, arguments=(), targets=FORMATS, tolerance=1e-4):
    """Each run is a list of input arrays; `model` computes the expected outputs. Returns the conversions by target."""
    source = serialize_program(program)
    results = {target: ConvertedModel(source, target, *arguments) for target in targets}
    for arrays in runs:
        expected = run_torch(model, arrays)
        for target, converted in results.items():
            inputs, outputs = ([tensor["name"] for tensor in converted.report[key]] for key in ("inputs", "outputs"))
            actual = converted.run(dict(zip(inputs, arrays, strict=True)))
            for name, actual_array, expected_array in zip(outputs, actual, expected, strict=True):
                assert_outputs_close([actual_array], [expected_array], f"{target}: {name}", tolerance)
    return results


def assert_matches_torch(model, *runs, dynamic_shapes=None, **options):
    """Exports `model` with the first of the runs as its example."""
    return assert_program_matches(
        export_program(model, *runs[0], dynamic_shapes=dynamic_shapes), model, *runs, **options
    )
