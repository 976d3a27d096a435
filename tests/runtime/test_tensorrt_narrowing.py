"""TensorRT lacks some 64-bit types. They are narrowed where that is exact, and otherwise only with a flag."""

import numpy as np
import onnx
import pytest
import torch
from harness import ConvertedModel, assert_converts, get_rejection_message, make_floats, make_ints
from onnx_models import check_onnx, parse_model
from tensorrt_checks import TENSORRT_VERSIONS, assert_accepted, get_notes

V7, V8_2, V8_6, V10 = TENSORRT_VERSIONS
CONSTANTS = {
    "table": make_floats(101, 4),
    "zero": np.int64(0),
    "one": np.int64(1),
    "hundred": np.int64(100),
    "multiplier": np.int64(1_000_003),
    "wide": np.int64(2**40),
    "axes": np.int64([1]),
    "positions": np.arange(6),
    "unit": np.float32(1),
    "penalty": np.float32(-1e4),
    "billion": np.float32(1e9),
    "scale": np.float64(255),
    "count": np.int64([3]),
}
IDS = make_ints(2, 6, low=0, high=101, dtype="int64")
MASK = np.int64([[1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 0, 0]])
INT64_INPUT, DOUBLE_INPUT, FLOAT_INPUT = "int64[2,6] x", "double[2,6] x", "float[2,6] x"


def build_model(inputs, body):
    used = {name: np.asarray(value) for name, value in CONSTANTS.items() if name in body}
    model = parse_model(f"g ({inputs}) => (y) {{ {body} }}", **used)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


EXACT = {
    "lookup": (INT64_INPUT, "y = Gather(table, x)", IDS),
    "offset_lookup": (INT64_INPUT, "i = Sub(x, one)  y = Gather(table, i)", IDS),
    "hash_of_bounded_ids": (
        INT64_INPUT,
        "a = Gather(table, x)  p = Mul(x, multiplier)  i = Mod(p, hundred)  b = Gather(table, i)  y = Add(a, b)",
        IDS,
    ),
    "attention_mask": (INT64_INPUT, "f = Cast<to=1>(x)  c = Sub(unit, f)  y = Mul(c, penalty)", MASK),
    "position_ids": (
        "int64[N,6] x",
        "s = CumSum(x, one)  p = Sub(s, one)  m = Equal(x, zero)  i = Where(m, one, p)  y = Cast<to=1>(i)",
        MASK,
    ),
    "sequence_lengths": (INT64_INPUT, "y = Less(positions, x)", IDS % 7),
    "argmax": (FLOAT_INPUT, "i = ArgMax<axis=1>(x)  y = Mul(i, multiplier)", make_floats(2, 6)),
    "clipped_cast": (FLOAT_INPUT, "i = Cast<to=7>(x)  y = Clip(i, zero, hundred)", make_floats(2, 6) * 99),
    "coordinates": (FLOAT_INPUT, "e = Exp(x)  p = Mul(e, x)  y = Cast<to=7>(p)", make_floats(2, 6)),
    "wide_bound": (FLOAT_INPUT, "i = ArgMax<axis=1>(x)  y = Min(i, wide)", make_floats(2, 6)),
    "scaled_doubles": (DOUBLE_INPUT, "q = Div(x, scale)  y = Cast<to=1>(q)", make_floats(2, 6).astype("float64") / 3),
    "sorted_bytes": ("uint8[2,6] x", "i = Cast<to=6>(x)  y, at = TopK(i, count)", IDS.astype("uint8")),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_narrowing_needs_no_flag(name):
    inputs, body, x = EXACT[name]
    for converted in check_onnx(build_model(inputs, body), {"x": x}, targets=(V7, V8_6, V10)).values():
        assert "these values may" not in get_notes(converted)


# (graph inputs, graph body, reported node, newest target that requires narrowing)
INEXACT = {
    "hash": (INT64_INPUT, "p = Mul(x, multiplier)  i = Mod(p, hundred)  y = Gather(table, i)", "i", V8_6),
    "remainder": (INT64_INPUT, "i = Mod(x, hundred)  y = Gather(table, i)", "i", V8_6),
    "hash_of_int32": (
        "int32[2,6] x",
        "w = Cast<to=7>(x)  p = Mul(w, multiplier)  i = Mod(p, hundred)  y = Gather(table, i)",
        "i",
        V8_6,
    ),
    "rolling_hash_with_padding": (
        INT64_INPUT,
        "s = CumSum(x, one)  i = Mod(s, hundred)  m = Equal(x, zero)  y = Where(m, zero, i)",
        "i",
        V8_6,
    ),
    "timestamp": (INT64_INPUT, "f = Cast<to=1>(x)  y = Sin(f)", "f", V8_6),
    "timestamp_order": (INT64_INPUT + ", int64[2,6] z", "y = Less(x, z)", "y", V8_6),
    "wide_constant": (INT64_INPUT, "p = Mul(x, wide)  y = Cast<to=6>(p)", "p", V8_6),
    "unbounded_cast": (FLOAT_INPUT, "y = Cast<to=7>(x)", "y", V8_6),
    "fixed_point": (FLOAT_INPUT, "p = Mul(x, billion)  y = Cast<to=7>(p)", "y", V8_6),
    "uint32": ("uint32[2,6] x", "y = Cast<to=1>(x)", "y", V8_6),
    "uint64": ("uint64[2,6] x", "y = Cast<to=1>(x)", "y", V10),
    "double_difference": (DOUBLE_INPUT + ", double[2,6] z", "d = Sub(x, z)  y = Cast<to=1>(d)", "d", V10),
    "double_output": (DOUBLE_INPUT, "y = Transpose(x)", "y", V10),
    "double_sum": (FLOAT_INPUT, "d = Cast<to=11>(x)  s = CumSum(d, one)  y = Cast<to=1>(s)", "s", V10),
    "sorted_integers": ("int32[2,6] x", "y, at = TopK(x, count)", "y", V8_6),
}


@pytest.mark.parametrize("name", INEXACT)
def test_inexact_narrowing_needs_the_flag(name):
    inputs, body, node, newest = INEXACT[name]
    source = build_model(inputs, body).SerializeToString()
    message = get_rejection_message(source, newest)
    assert "--allow-narrowing" in message and f"at {node}" in message
    assert "may" in get_notes(ConvertedModel(source, newest, "--allow-narrowing", "--no-verify"))
    if newest != V10:
        ConvertedModel(source, V10, "--no-verify")


def build_loop(update):
    """Updates an int64 state of 1 until the float state reaches 100, for at most 50 iterations."""
    graph = f"""g (float x) => (y, n) {{ y, n = Loop(limit, yes, x, one)
        <body = b (int64 i, bool c, float v, int64 k) => (bool more, float w, int64 next)
        {{ w = Add(v, v)  more = Less(w, bound)  next = {update} }}> }}"""
    return parse_model(graph, limit=np.array(50), yes=np.array(True), one=np.array(1), bound=np.array(100, "f"))


def test_loop_counter_fits_and_exponential_growth_does_not():
    runs = [{"x": np.array(x, "float32")} for x in (1.5, 200, 0)]
    for converted in check_onnx(build_loop("Add(k, i)"), *runs, targets=(V8_2, V8_6)).values():
        assert_accepted(converted)
    assert "--allow-narrowing" in get_rejection_message(build_loop("Add(k, k)").SerializeToString(), V8_6)


def test_extra_iteration_of_tensorrt_8_changes_nothing():
    """The extra iteration is simulated by a loop that ignores its condition."""
    converted = ConvertedModel(build_loop("Add(k, one)").SerializeToString(), V8_6)
    model = onnx.load_from_string(converted.bytes)
    body = next(node for node in model.graph.node if node.op_type == "Loop").attribute[0].g
    body.node.append(onnx.helper.make_node("Identity", [body.input[1].name], ["always"]))
    body.output[0].name = "always"
    converted.bytes = model.SerializeToString()
    assert [y.item() for y in converted.run({"x": np.array(1.5, "float32")})] == [192, 8]


class Encoder(torch.nn.Module):
    """Uses ids and masks in the ways that transformer libraries do."""

    def __init__(self):
        super().__init__()
        self.words, self.types, self.positions = (torch.nn.Embedding(count, 4) for count in (101, 2, 9))

    def forward(self, ids, mask, types):
        is_token = ids.ne(1).int()
        positions = (is_token.cumsum(1) * is_token).long() + 1
        x = self.words(ids) + self.types(types) + self.positions(positions)
        x = x * torch.cos((mask.cumsum(-1) - 1).masked_fill(mask == 0, 1).float())[..., None]
        inverted = 1.0 - mask[:, None, :].expand(-1, 6, -1).float()
        causal = torch.full((6, 6), -1e4).triu(1)
        scores = x @ x.transpose(1, 2) + inverted.masked_fill(inverted.bool(), -1e4)
        x = scores.masked_fill(causal + mask[:, None, :] == 0, -1e4).softmax(-1) @ x
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), x.argmax(-1)


def test_transformer_inputs_need_no_flag(tmp_path):
    torch.manual_seed(0)
    model, feeds = Encoder(), {"ids": IDS, "mask": MASK, "types": IDS % 2}
    arguments = tuple(map(torch.tensor, feeds.values()))
    torch.export.save(torch.export.export(model, arguments), tmp_path / "m.pt2")
    expected = [y.detach() for y in model(*arguments)]
    assert_converts(tmp_path / "m.pt2", [(feeds, expected)], targets=TENSORRT_VERSIONS)
