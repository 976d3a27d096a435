"""Compares seeded random graphs in the target runtimes: `python random_graphs.py FIRST_SEED COUNT`.

Values are multiples of 1/4, so ties and exact zeros are common. A discontinuous op, such as a comparison, takes only
tensors that every runtime computes exactly, so any mismatch is a bug.
"""

import random
import re
import sys
from dataclasses import dataclass

import numpy as np
from harness import FORMATS, ConvertedModel

SIZES = (1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6)
MAX_ELEMENTS, MAX_MAGNITUDE = 3000, 500


@dataclass
class GraphTensor:
    """A tensor of the graph: its index, its value for the sample inputs, and whether that value is exact."""

    index: int
    value: np.ndarray
    exact: bool

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim


class StepNotApplicableError(Exception):
    """No existing tensor is a valid operand for the step."""


class Sampler(random.Random):
    """A random generator that also samples operands from the tensors generated so far."""

    def __init__(self, seed):
        super().__init__(seed)
        self.tensors, self.operands = [], []

    def sample_array(self, shape, dtype="float32"):
        numbers = np.random.default_rng(self.getrandbits(32)).integers(-6, 7, shape)
        return np.asarray(numbers > 0 if dtype == "bool" else numbers / 4 if dtype == "float32" else numbers, dtype)

    def sample_indices(self, shape, low, high):
        if high <= low:
            raise StepNotApplicableError
        return np.random.default_rng(self.getrandbits(32)).integers(low, high, shape, "int64")

    def pick_operand(self, kinds="f", ranks=range(7), exact=False, non_empty=False, where=lambda tensor: True):
        candidates = [
            tensor
            for tensor in self.tensors
            if tensor.value.dtype.kind in kinds
            and tensor.rank in ranks
            and (tensor.exact or not exact)
            and (tensor.value.size or not non_empty)
            and where(tensor)
        ]
        if not candidates:
            raise StepNotApplicableError
        self.operands.append(candidates[-1] if self.random() < 0.6 else self.choice(candidates))
        return self.operands[-1]

    def pick_broadcastable(self, x, kinds=None, exact=False):
        """Picks a tensor that is broadcast-compatible with `x`."""
        return self.pick_operand(
            kinds or x.value.dtype.kind,
            exact=exact,
            where=lambda y: all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)),
        )

    def sample_constant(self, x):
        shape = [size if self.random() < 0.4 else 1 for size in x.shape][self.randint(0, x.rank) :]
        return self.sample_array([2] + [1] * x.rank if self.random() < 0.05 else shape, x.value.dtype.name)

    def sample_axis(self, x):
        return self.randrange(-x.rank, x.rank)

    def sample_axes(self, x):
        return self.sample(range(x.rank), self.randint(1, x.rank))

    def sample_shape(self, size):
        """Returns a random shape with `size` elements."""
        shape = []
        for _ in range(self.randint(0, 3)):
            shape.append(self.choice([k for k in range(1, size + 1) if size % k == 0]))
            size //= shape[-1]
        return self.sample([*shape, size], len(shape) + 1)


def is_within_limits(value):
    return value.ndim <= 6 and value.size <= MAX_ELEMENTS and bool((np.abs(value.astype(float)) <= MAX_MAGNITUDE).all())


def is_exactly_representable(value):
    return value.dtype.kind != "f" or bool((value * 64 == np.round(value * 64)).all())


def generate_graph(seed, framework):
    """Returns the steps as (action, operand indices), the inputs with their declared shapes, and the output indices.

    Each function in `framework.STEPS` picks operands with the sampler and returns an action for `framework.run_action`.
    """
    sampler = Sampler(seed)
    shape = [sampler.choice(SIZES) for _ in range(sampler.choice([1, 2, 3, 4, 4, 4, 4, 5]))]
    inputs = [
        sampler.sample_array(shape),
        sampler.sample_array(shape[sampler.choice([0, 0, 1]) :], sampler.choice(["float32", "int32"])),
    ]
    dynamic_axes = sampler.choice(
        [[], [], [0], sampler.sample(range(len(shape)), sampler.randint(1, min(len(shape), 3)))]
    )
    names = [f"n{axis}" if axis in dynamic_axes else size for axis, size in enumerate(shape)]
    sampler.tensors = [GraphTensor(index, x, True) for index, x in enumerate(inputs)]
    steps, step_count = [], sampler.randint(2, 12)
    for _ in range(10 * step_count):
        step, sampler.operands = sampler.choice(framework.STEPS), []
        try:
            action = step(sampler)
            value = framework.run_action(action, [tensor.value for tensor in sampler.operands])
        except StepNotApplicableError:
            continue
        if is_within_limits(value) and len(steps) < step_count:
            exact = (
                step not in framework.INEXACT
                and all(tensor.exact for tensor in sampler.operands)
                and is_exactly_representable(value)
            )
            steps.append((action, [tensor.index for tensor in sampler.operands]))
            sampler.tensors.append(GraphTensor(len(sampler.tensors), value, exact))
        if len(steps) == step_count:
            break
    used = {index for _, operands in steps for index in operands}
    outputs = [
        tensor.index for tensor in sampler.tensors[len(inputs) :] if tensor.index not in used or sampler.random() < 0.1
    ]
    return steps, [(x, names[len(shape) - x.ndim :]) for x in inputs], outputs


def check_graph(seed, framework, targets=FORMATS):
    steps, inputs, outputs = generate_graph(seed, framework)
    feeds = {f"x{i}": x for i, (x, _) in enumerate(inputs)}
    source, arguments, expected = framework.assemble_model(steps, inputs, outputs, feeds)
    for target in targets:
        for actual_array, expected_array in zip(
            ConvertedModel(source, target, *arguments).run(feeds), expected, strict=True
        ):
            assert (actual_array.shape, actual_array.dtype) == (expected_array.shape, expected_array.dtype), target
            scale = np.abs(expected_array.astype(float)).max(initial=1)
            np.testing.assert_allclose(
                actual_array.astype(float), expected_array.astype(float), 0, 3e-4 * scale, err_msg=target
            )


def main(first_seed, count, targets=FORMATS):
    import random_onnx
    import random_tf

    failure_count = 0
    for seed in range(first_seed, first_seed + count):
        try:
            check_graph(seed, random_tf if seed % 2 else random_onnx, targets)
        except Exception as error:
            failure_count += 1
            print(seed, re.sub(r'{ "model".*"obstacles"', "", " ".join(str(error).split()))[:900], flush=True)
    print(f"{count - failure_count} of {count} graphs match")
    return failure_count


if __name__ == "__main__":
    import random_graphs  # The frameworks import this module by name, and must share its classes.

    sys.exit(random_graphs.main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or FORMATS) > 0)
