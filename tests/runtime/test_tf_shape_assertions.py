"""TensorFlow's assertions on shapes stay errors at run time."""

import pytest
from harness import make_floats, run_litert
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tf_models import check_tf, tf


def assert_even_rows(x):
    with tf.control_dependencies([tf.assert_equal(tf.shape(x)[0] % 2, 0)]):
        return x * 2


@pytest.mark.parametrize("function", [assert_even_rows, lambda x: tf.ensure_shape(x, [4, None]) * 2])
def test_violated_assertion_fails_at_run_time(function):
    results = check_tf(function, make_floats(4, 3), shapes=[[None, None]], extra_inputs=[[make_floats(4, 5)]])
    with pytest.raises(InvalidArgument):
        results["onnx"].run({"x0": make_floats(3, 3)})
    with pytest.raises(RuntimeError):
        run_litert(results["litert"].bytes, {"x0": make_floats(3, 3)})
