"""Runs a model in its own framework, to give verification its reference outputs."""

import warnings
from collections.abc import Mapping
from typing import Any

from ._options import inspect_serialized_model
from ._samples import make_synthetic_input, to_numpy
from ._sources import Source


def record_reference_run(source: Source, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the inputs and outputs of one run by name, or None if `options` select only a subgraph."""
    assert source.run_framework
    selection = {key: options[key] for key in ("inputs", "outputs", "constants") if key in options}
    full = inspect_serialized_model(source.model, source.interface)
    selected = full if selection == source.interface else inspect_serialized_model(source.model, selection)
    input_names, output_names = ([info.name for info in full[side]] for side in ("inputs", "outputs"))
    inputs = {info.name: info for info in selected.inputs}
    is_subgraph = (
        "constants" in selection
        or inputs.keys() != set(input_names)
        or any(info.name not in output_names for info in selected.outputs)
    )
    if full.obstacles or selected.obstacles or is_subgraph:
        return None
    try:
        arrays = source.example or [make_synthetic_input(inputs[name]) for name in input_names]
        feeds = {name: to_numpy(array) for name, array in zip(input_names, arrays, strict=True)}
        if not all(_matches_shape(feeds[name].shape, info.shape) for name, info in inputs.items()):
            raise ValueError("the example does not have the shapes that inputs= specifies")
        outputs = source.run_framework(feeds)
    except Exception as error:
        warnings.warn(f"verification does not run the framework: {error}", stacklevel=5)
        return None
    if not isinstance(outputs, Mapping) or outputs.keys() != set(output_names):
        outputs = dict(zip(output_names, _flatten_tree(outputs), strict=True))
    return feeds | {info.name: outputs[info.name] for info in selected.outputs}


def _matches_shape(shape: tuple[int, ...], expected: list[Any]) -> bool:
    return len(shape) == len(expected) and all(
        not isinstance(b, int) or a == b for a, b in zip(shape, expected, strict=True)
    )


def _flatten_tree(tree: Any) -> list[Any]:
    if isinstance(tree, Mapping | list | tuple):
        return [leaf for x in (tree.values() if isinstance(tree, Mapping) else tree) for leaf in _flatten_tree(x)]
    return [tree]
