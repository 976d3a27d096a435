"""Builds TFLite files op by op, and takes their expected outputs from LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import FORMATS, ConvertedModel, assert_outputs_close
from litert_runner import run_interpreter

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def make_table(kind, **fields):
    table = getattr(schema, kind + "T")()
    for name, value in fields.items():
        first, *rest = name.split("_")
        name = first + "".join(word.title() for word in rest)
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def make_options(kind, **fields):
    return make_table(kind + "Options", **fields)


@dataclass(eq=False)
class TensorSpec:
    """A tensor specification. One with `data` is a constant, unless it is a graph input or a variable."""

    dtype: str = "float32"
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: np.ndarray = None
    shape: tuple = ()
    is_input: bool = False
    fields: dict = None


def to_array(x):
    """Converts Python ints to int32 and Python floats to float32; NumPy values keep their dtype."""
    if isinstance(x, np.ndarray | np.generic):
        return np.asarray(x)
    x = np.asarray(x)
    return x.astype({"i": "int32", "f": "float32"}.get(x.dtype.kind, x.dtype))


def make_constant(x, scale=None, zero_point=0, axis=0, **fields):
    x = to_array(x)
    return TensorSpec(x.dtype.name, scale, zero_point, axis, x, x.shape, fields=fields)


def make_input(x, scale=None, zero_point=0, **fields):
    x = to_array(x)
    return TensorSpec(x.dtype.name, scale, zero_point, 0, x, x.shape, True, fields)


def make_variable(*shape, dtype="float32", scale=None, zero_point=0):
    return TensorSpec(dtype, scale, zero_point, shape=shape, fields={"is_variable": True})


class ModelBuilder:
    """Builds one subgraph: the main subgraph of a new model, or an additional subgraph of `parent`."""

    def __init__(self, parent=None):
        self.file = parent.file if parent else make_table("Model", version=3, operator_codes=[], subgraphs=[])
        self.file.buffers = self.file.buffers or [make_table("Buffer")]
        self.graph = make_table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index, self.indices, self.feeds = len(self.file.subgraphs), {}, {}
        self.file.subgraphs.append(self.graph)

    def add_tensor(self, spec):
        if spec is None:
            return -1
        spec = spec if isinstance(spec, TensorSpec) else make_constant(spec)
        if spec in self.indices:
            return self.indices[spec]
        index = self.indices[spec] = len(self.graph.tensors)
        fields = {
            "name": f"t{index}",
            "shape": list(spec.shape),
            "type": getattr(schema.TensorType, spec.dtype.upper()),
        }
        tensor = make_table("Tensor", **fields | (spec.fields or {}))
        if spec.scale is not None:
            scales = np.ravel(spec.scale).astype("float32")
            zeros = np.broadcast_to(spec.zero_point, scales.shape).astype("int64")
            tensor.quantization = make_table(
                "QuantizationParameters", scale=scales, zero_point=zeros, quantized_dimension=spec.axis
            )
        if spec.is_input:
            self.graph.inputs.append(index)
            self.feeds[tensor.name] = spec.data
        elif spec.data is not None:
            tensor.buffer = len(self.file.buffers)
            self.file.buffers.append(make_table("Buffer", data=np.frombuffer(spec.data.tobytes(), "uint8")))
        self.graph.tensors.append(tensor)
        return index

    def add_op(self, name, *inputs, out=None, options=None, intermediates=()):
        """`out` is a TensorSpec, an element type, or a list of them. It defaults to the type of the first input."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        operator = make_table(
            "Operator", opcode_index=len(self.file.operatorCodes), inputs=list(map(self.add_tensor, inputs))
        )
        self.file.operatorCodes.append(
            make_table(
                "OperatorCode",
                builtin_code=code,
                deprecated_builtin_code=min(code, 127),
                custom_code=custom,
                version=2 if name == "BROADCAST_TO" else 1,
            )
        )
        out = TYPE_NAMES[self.graph.tensors[operator.inputs[0]].type] if out is None else out
        results = [y if isinstance(y, TensorSpec) else TensorSpec(y) for y in (out if isinstance(out, list) else [out])]
        operator.outputs = list(map(self.add_tensor, results))
        operator.intermediates = list(map(self.add_tensor, intermediates)) or None
        kind = type(options).__name__.removesuffix("T")
        if custom:
            operator.customOptions = list(options or b"")
        elif hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), options
        elif options:
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), options
        self.graph.operators.append(operator)
        return results if isinstance(out, list) else results[0]

    def set_outputs(self, *outputs):
        self.graph.outputs = list(map(self.add_tensor, outputs))
        return self

    def add_subgraph(self, function, *parameters):
        """Adds a subgraph whose inputs have the types and shapes of `parameters`, and returns its index."""
        inner = ModelBuilder(self)
        specs = [TensorSpec(x.dtype, x.scale, x.zero_point, shape=x.shape, is_input=True) for x in parameters]
        for spec in specs:
            inner.add_tensor(spec)
        return inner.set_outputs(*function(inner, *specs)).index

    @property
    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def make_op_model(name, *inputs, **keywords):
    """Returns a single-op model."""
    model = ModelBuilder()
    results = model.add_op(name, *inputs, **keywords)
    return model.set_outputs(*(results if isinstance(results, list) else [results]))


def list_ops(file):
    """Returns (op name, input element types...) for each op of every subgraph."""
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    names = [(code.customCode or b"").decode() or OP_NAMES[code.builtinCode] for code in model.operatorCodes]
    return [
        (names[op.opcodeIndex], *(TYPE_NAMES[graph.tensors[i].type] for i in op.inputs if i >= 0))
        for graph in model.subgraphs
        for op in graph.operators or []
    ]


def compute_expected_outputs(model, feeds=None):
    """Runs the builtin reference kernels, or the default delegate for MediaPipe's custom ops, which only it has."""
    needs_delegate = any(code.customCode for code in model.file.operatorCodes)
    kernels = OpResolverType.AUTO if needs_delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model.bytes, num_threads=1, experimental_op_resolver_type=kernels)
    return run_interpreter(interpreter, feeds or model.feeds)


def assert_within_steps(actual, expected, context, steps, tolerance):
    """8-bit and 16-bit integers may differ by `steps` quantization steps."""
    for actual_array, expected_array in zip(actual, expected, strict=True):
        if steps and expected_array.dtype.kind in "iu" and expected_array.itemsize <= 2:
            assert actual_array.dtype == expected_array.dtype and actual_array.shape == expected_array.shape, context
            np.testing.assert_allclose(
                actual_array.astype(int), expected_array.astype(int), rtol=0, atol=steps, err_msg=context
            )
        else:
            assert_outputs_close([actual_array], [expected_array], context, tolerance)


def check_tflite(model, *arguments, extra_inputs=(), targets=FORMATS, steps=0, tolerance=1e-4):
    """Compares the conversions with the source on `model.feeds` and each feed dict in `extra_inputs`."""
    results = {target: ConvertedModel(model.bytes, target, *arguments) for target in targets}
    for feeds in (model.feeds, *extra_inputs):
        expected = compute_expected_outputs(model, feeds)
        for converted in results.values():
            for runtime, actual in converted.run_on_all_runtimes(feeds).items():
                assert_within_steps(actual, expected, runtime, steps, tolerance)
    return results
