"""ONNX model structure: external data, functions, loops, sequences and optionals."""

import numpy as np
import onnx
import pytest
from harness import assert_converts, get_rejection_message, make_floats, run_onnx, run_tensorferry
from onnx import helper, numpy_helper
from onnx_models import check_onnx, parse_model

X = make_floats(4, 3)


def make_dense_model():
    graph = "g (float[4, 3] x) => (float[4, 200] y) { product = MatMul(x, w)  y = Add(product, b) }"
    return parse_model(graph, w=make_floats(3, 200), b=make_floats(200))


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_weights(tmp_path, in_one_file):
    path = tmp_path / "modèle 1.onnx"
    onnx.save(
        make_dense_model(), path, save_as_external_data=True, all_tensors_to_one_file=in_one_file, size_threshold=0
    )
    assert path.stat().st_size < 500
    assert_converts(path, [({"x": X}, run_onnx(str(path), {"x": X}))])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../weights", "../weights"),
        ("location", "missing", "missing"),
        ("offset", "4000", "is truncated"),
        ("offset", "-1", "expected a non-negative integer"),
        ("length", "8", "bytes"),
    ],
)
def test_invalid_external_data_is_rejected(tmp_path, key, value, message):
    path = tmp_path / "inner/model.onnx"
    path.parent.mkdir()
    onnx.save(make_dense_model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").write_bytes((path.parent / "weights").read_bytes())
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    process = run_tensorferry("convert", path, "-o", tmp_path / "out.tflite")
    assert process.returncode == 1
    assert message in process.stderr


def test_weights_are_never_overwritten(tmp_path):
    onnx.save(make_dense_model(), tmp_path / "m.onnx", save_as_external_data=True, location="w.onnx", size_threshold=0)
    before = (tmp_path / "w.onnx").read_bytes()
    assert run_tensorferry("convert", "m.onnx", "-o", "w.onnx", cwd=tmp_path).returncode != 0
    assert (tmp_path / "w.onnx").read_bytes() == before


@pytest.mark.parametrize("sparse_indices", [[1, 7], [[0, 1], [2, 1]]])
def test_sparse_weights(sparse_indices):
    model = parse_model("g (float[4, 3] x) => (float[4, 3] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(make_floats(2), "w"), numpy_helper.from_array(np.array(sparse_indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 3]))
    check_onnx(model, {"x": X})


def parse_model_with_functions(text):
    header = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 17, "my": 1]>' + text.replace("def", header))


def test_functions():
    model = parse_model_with_functions("""
        g (float[n, 3] x) => (float[n, 3] y, float[n, 3] z) <float top = {0.5}> {
            y = my.Twice<slope = 0.5>(x)
            z = my.Leak(x, top)
        }
        def Twice <slope> (a) => (b) {
            half = my.Leak<alpha: float = @slope>(a)
            b = my.Leak(half)
        }
        def Leak <alpha: float = 0.25> (a, high) => (b) {
            half = LeakyRelu<alpha: float = @alpha>(a)
            b = Clip(half, , high)
        }""")
    check_onnx(model, {"x": X})


@pytest.mark.parametrize(
    ("body", "message"), [("b = my.F(a)", "is recursive"), ("b = Unheard(a)", "Unheard is not supported")]
)
def test_invalid_function_is_rejected(body, message):
    model = parse_model_with_functions(
        f"g (float[3] x) => (float[3] y) {{ y = my.F(x) }} def F (a) => (b) {{ {body} }}"
    )
    assert message in get_rejection_message(model.SerializeToString(), "onnx")


def test_output_selected_by_node_name():
    model = make_dense_model()
    model.graph.node[0].name = "layer"
    expected = run_onnx(model.SerializeToString(), {"x": X})[0] - make_floats(200)
    assert_converts(model.SerializeToString(), [({"x": X}, [expected])], "--output", "layer")


def check_nodes(nodes, outputs="y", *feeds):
    """The graph inputs are x[n, 3] and a scalar k. The model is checked with a dynamic and a static n."""
    constants = {"zero": np.array(0), "one": np.array(1), "first": np.array([0]), "yes": np.array(True)}
    model = parse_model(f"g (float[n, 3] x, int64 k) => ({outputs}) {{ {nodes} }}", 18, **constants)
    feeds = feeds or [{"x": X, "k": np.array(3)}, {"x": make_floats(6, 3), "k": np.array(2)}]
    check_onnx(model, *feeds)
    check_onnx(model, feeds[0], arguments=["--input", "x=4,3", "--input", "k"])


LENGTH = "shape = Shape(x)  n = Gather(shape, zero)"


@pytest.mark.parametrize("limit", ["n", "k"])
def test_loop_with_scan_outputs(limit):
    check_nodes(
        f"""{LENGTH} start = Gather(x, zero)
        last, y = Loop({limit}, yes, start) <body = b (int64 i, bool go, float[3] sum) => (bool on, next, row) {{
            on = Identity(go)  part = Gather(x, i)  next = Add(sum, part)  row = Tanh(next)
        }}>""",
        "last, y",
    )


def test_loop_that_stops_early():
    check_nodes("""y = Loop(, yes) <body = b (int64 i, bool go) => (bool on, row) {
        next = Add(i, one)  on = Less(next, k)
        begin = Unsqueeze(i, first)  end = Unsqueeze(next, first)  row = Slice(x, begin, end)
    }>""")


def test_scan_axes_and_directions():
    check_nodes(
        """start = Gather(x, zero)  columns = Transpose(x)
        last, y = Scan(start, x, columns) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[3] sum, float[3] p, float[3] q) => (next, row) {
                product = Mul(sum, p)  next = Add(product, q)  row = Neg(next)
            }>""",
        "last, y",
    )


def test_sequence_of_known_length():
    check_nodes(
        """sizes = Constant<value_ints = [2, 1]>()
        parts = SplitToSequence<axis = 1>(x, sizes)
        more = SequenceInsert(parts, x, one)
        fewer = SequenceErase(more, zero)
        mapped = SequenceMap(fewer) <body = b (float[?, ?] p) => (float[?, ?] q) { q = Exp(p) }>
        y = ConcatFromSequence<axis = -1>(mapped)
        count = SequenceLength(more)
        z = SequenceAt(more, zero)""",
        "y, count, z",
    )


def test_sequence_at_dynamic_indices():
    check_nodes(
        """rows = SplitToSequence<keepdims = 0>(x)
        row = SequenceAt(rows, k)
        more = SequenceInsert(rows, row, one)
        fewer = SequenceErase(more, k)
        mapped = SequenceMap(fewer, row) <body = b (float[3] p, float[3] q) => (float[3] r) { r = Sub(p, q) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(mapped)
        chunks = SplitToSequence(x, k)
        z = SequenceAt(chunks, one)
        count = SequenceLength(chunks)""",
        "y, z, count",
    )


@pytest.mark.parametrize(
    ("element", "concat_attributes"),
    [
        ("row = Gather(x, i)", "axis = 0, new_axis = 1"),
        ("next = Add(i, one)  end = Unsqueeze(next, first)  row = Slice(x, first, end)", "axis = 0"),
    ],
)
def test_list_built_in_a_loop(element, concat_attributes):
    check_nodes(f"""{LENGTH} empty = SequenceEmpty()
        list = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float) old) => (bool on, seq(float) new) {{
            on = Identity(go)  {element}  new = SequenceInsert(old, row)
        }}>
        y = ConcatFromSequence<{concat_attributes}>(list)""")


def test_pytorch_repeat_interleave_loop():
    check_nodes(f"""{LENGTH} count = Unsqueeze(n, first)  ones = ConstantOfShape<value = int64[1] {{1}}>(count)
        rows = SplitToSequence(x, ones)  empty = SequenceEmpty()
        list = Loop(count, yes, empty) <body = b (int64[1] i, bool go, seq(float) old) => (bool on, seq(float) new) {{
            on = Identity(go)  row = SequenceAt(rows, i)  times = Add(i, k)  width = Shape<start = 1>(row)
            wanted = Concat<axis = 0>(times, width)  copies = Expand(row, wanted)  new = SequenceInsert(old, copies)
        }}>
        y = ConcatFromSequence<axis = 0>(list)""")


def test_list_extended_in_a_branch():
    check_nodes("""list = SequenceConstruct(x)  two = Add(one, one)  grows = Greater(k, two)
        result = If(grows) <
            then_branch = t () => (seq(float) p) { other = Neg(x)  p = SequenceInsert(list, other) },
            else_branch = e () => (seq(float) q) { q = Identity(list) }>
        y = ConcatFromSequence<axis = 1>(result)""")


def test_optionals():
    check_nodes("""maybe = Optional(x)  has = OptionalHasElement(maybe)
        y = If(has) <then_branch = t () => (p) { p = OptionalGetElement(maybe) },
                     else_branch = e () => (q) { q = Neg(x) }>""")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceConstruct(x)", "an output is not a numeric tensor"),
        ("s = SequenceConstruct(x)  y = Relu(s)", "input 0 of Relu is not a tensor"),
        ("s = SequenceConstruct(x)  i = Constant<value_int = 1>()  y = SequenceAt(s, i)", "index 1 is out of range"),
    ],
)
def test_invalid_sequence_is_rejected(nodes, message):
    assert message in get_rejection_message(
        parse_model(f"g (float[3] x) => (y) {{ {nodes} }}").SerializeToString(), "onnx"
    )
