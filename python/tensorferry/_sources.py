"""Serializes a framework's model for the library. No framework is imported unless it already is."""

import contextlib
import importlib.util
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._options import PathLike, inspect_serialized_model
from ._results import Error, InternalError


@dataclass
class Source:
    model: PathLike | memoryview
    # Runs the model in its own framework: from arrays by name, to outputs by name or in order.
    run_framework: Callable[[dict[str, Any]], Any] | None = None
    example: list[Any] | None = None  # in the order of the inputs
    # The options that restore the order of the inputs and outputs, if serialization loses it.
    interface: dict[str, Any] = field(default_factory=dict)


def _make_temporary_directory(cleanup: contextlib.ExitStack) -> Path:
    """Keras and TensorFlow can only save a model to a path."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tensorferry-")))


def _is_instance(model: Any, module: str, *classes: str) -> bool:
    return module in sys.modules and isinstance(model, tuple(getattr(sys.modules[module], x) for x in classes))


def _split_example(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the positional and the keyword arguments."""
    if isinstance(example, Mapping):
        return (), dict(example)
    return tuple(example) if isinstance(example, list | tuple) else (example,), {}


@contextlib.contextmanager
def _use_eval_mode(module: Any) -> Iterator[None]:
    modes = [(item, item.training) for item in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for item, mode in modes:
            item.training = mode


def _serialize_torch(model: Any, example: Any, dynamic_shapes: Any) -> Source:
    import numpy as np
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    is_module = isinstance(model, torch.nn.Module)
    if example is None and is_module:
        raise TypeError("a PyTorch module needs example inputs: convert(model, output, (x,))")
    arguments = model.example_inputs if example is None else _split_example(example)
    args, kwargs = tree_map_only(np.ndarray, torch.tensor, arguments or ((), {}))
    mode = (lambda: _use_eval_mode(model)) if is_module else contextlib.nullcontext
    with mode():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes) if is_module else model
    torch.export.save(program, buffer := io.BytesIO())

    # Runs on copies, since a model may write to its inputs and its buffers.
    def run_model(_: dict[str, Any]) -> list[Any]:
        module = model if is_module else model.module()
        positional, named = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        buffers = {name: x.clone() for name, x in module.named_buffers()}
        with mode(), torch.no_grad():
            return [
                y for y in tree_leaves(torch.func.functional_call(module, buffers, positional, named)) if y is not None
            ]

    arrays = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    return Source(buffer.getbuffer(), run_model if arrays else None, arrays)


def _serialize_tf_function(function: Any, example: Any, cleanup: contextlib.ExitStack) -> Source:
    """Saves a tf.function, traced or not, as a SavedModel."""
    import tensorflow as tf

    args, kwargs = ((), {}) if example is None else _split_example(example)
    if hasattr(function, "get_concrete_function"):
        has_signature = function.input_signature is not None
        function = function.get_concrete_function(*(() if has_signature else args), **({} if has_signature else kwargs))
    specs = [x for x in tf.nest.flatten(function.structured_input_signature) if isinstance(x, tf.TensorSpec)]
    names = [x.op.name for x in function.inputs[: len(specs)]]

    def run_flattened(*inputs: Any) -> dict[str, Any]:
        remaining = iter(inputs)
        positional, named = tf.nest.map_structure(
            lambda x: next(remaining) if isinstance(x, tf.TensorSpec) else x, function.structured_input_signature
        )
        result = function(*positional, **named)
        if isinstance(result, Mapping) and not any(map(tf.nest.is_nested, result.values())):
            return dict(result)
        return {f"output_{i}": y for i, y in enumerate(tf.nest.flatten(result)) if y is not None}

    named_specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in zip(names, specs, strict=True)]
    signature = tf.function(run_flattened, autograph=False).get_concrete_function(*named_specs)
    root = tf.Module()
    root.state = list(signature.variables)
    tf.saved_model.save(root, os.fspath(path := _make_temporary_directory(cleanup) / "model"), signature)
    arrays = [x for x in tf.nest.flatten((args, kwargs)) if hasattr(x, "__array__")]
    interface = {"inputs": names, "outputs": list(signature.structured_outputs)}
    return Source(
        path, lambda feeds: run_flattened(*(tf.constant(feeds[name]) for name in names)), arrays or None, interface
    )


def _order_example(example: Any, names: list[str]) -> list[Any] | None:
    if example is None:
        return None
    args, kwargs = _split_example(example)
    return [*args, *(kwargs[name] for name in names if name in kwargs)]


def _has_custom_activation(model: Any, package: Any) -> bool:
    """Keras may save such a function by its name alone, which may be that of a built-in."""
    namespaces = [
        package.activations,
        getattr(package, "ops", None),
        getattr(sys.modules.get("tensorflow"), "nn", None),
    ]
    builtins = [None, *(getattr(namespace, name) for namespace in namespaces if namespace for name in dir(namespace))]
    keys = ("activation", "recurrent_activation")
    used = (getattr(layer, key, None) for layer in model._flatten_layers() for key in keys)
    return any(not isinstance(x, package.layers.Layer) and all(x is not item for item in builtins) for x in used)


def _try_save_keras(model: Any, path: Path) -> bool:
    """Returns whether Keras can save every layer, and the library can import it."""
    try:
        model.save(path)
        return not inspect_serialized_model(path, {}).obstacles
    except InternalError:
        raise
    except (Error, NotImplementedError, TypeError, ValueError):
        return False


def _serialize_keras(model: Any, example: Any, cleanup: contextlib.ExitStack) -> Source:
    """Built-in layers are read from a .keras file, without tracing. Others are traced by TensorFlow."""
    package = sys.modules["keras" if _is_instance(model, "keras", "Model") else "tf_keras"]
    keras = package if hasattr(package, "ops") else None  # Keras 3
    inputs = getattr(model, "inputs", None) or []
    arrays = _order_example(example, [x.name for x in inputs])

    def run_model(*x: Any) -> Any:
        nest = keras.tree if keras else sys.modules["tensorflow"].nest
        return model(nest.pack_sequence_as(model.input, list(x)) if len(x) > 1 else x[0], training=False)

    path = _make_temporary_directory(cleanup) / "model.keras"
    source = Source(path, lambda feeds: run_model(*feeds.values()), arrays)
    has_builtin_activations = not _has_custom_activation(model, package)
    if keras and keras.backend.backend() != "tensorflow":
        if not has_builtin_activations:
            raise TypeError("a custom activation is traced by TensorFlow; load the model with KERAS_BACKEND=tensorflow")
        model.save(path)
        return source
    if inputs and has_builtin_activations and _try_save_keras(model, path):
        return source
    import tensorflow as tf

    if inputs:
        specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in inputs]
        return _serialize_tf_function(tf.function(run_model, specs), arrays, cleanup)
    if example is None:
        raise TypeError("a subclassed Keras model needs example inputs: convert(model, output, x)")
    arguments = example if isinstance(example, tuple) else (example,)
    return _serialize_tf_function(tf.function(lambda *inputs: model(*inputs, training=False)), arguments, cleanup)


def _serialize_onnx(model: Any, example: Any) -> Source:
    serialized = model.SerializeToString()

    def run_model(feeds: dict[str, Any]) -> Any:
        import onnxruntime

        return onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"]).run(None, feeds)

    arrays = _order_example(example, [x.name for x in model.graph.input])
    return Source(memoryview(serialized), run_model if importlib.util.find_spec("onnxruntime") else None, arrays)


def serialize_model(model: Any, example: Any, dynamic_shapes: Any, cleanup: contextlib.ExitStack) -> Source:
    # A Keras model comes first, since on PyTorch's backend it is a module too.
    is_keras = _is_instance(model, "keras", "Model") or _is_instance(model, "tf_keras", "Model")
    is_module = not is_keras and _is_instance(model, "torch.nn", "Module")
    if dynamic_shapes is not None and not is_module:
        raise TypeError("dynamic_shapes is for a PyTorch module; give other models inputs={name: shape}")
    if is_keras:
        return _serialize_keras(model, example, cleanup)
    if is_module or _is_instance(model, "torch.export", "ExportedProgram"):
        return _serialize_torch(model, example, dynamic_shapes)
    if hasattr(model, "get_concrete_function") or hasattr(model, "structured_input_signature"):
        return _serialize_tf_function(model, example, cleanup)
    if _is_instance(model, "onnx", "ModelProto"):
        return _serialize_onnx(model, example)
    if example is not None:
        raise TypeError("an example is for a framework's model; to verify a file on some inputs, pass them as data=")
    if isinstance(model, str | os.PathLike):
        return Source(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return Source(memoryview(model))
    if hasattr(model, "SerializeToString"):
        return Source(memoryview(model.SerializeToString()))
    raise TypeError(f"a {type(model).__name__} is not a path, bytes, or a model of PyTorch, Keras, TensorFlow or ONNX")
