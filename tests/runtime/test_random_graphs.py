import pytest
import random_onnx
import random_tf
from random_graphs import check_graph

REGRESSION_SEEDS = [213, 447, 491, 878, 1056, 1068, 1395, 1946, 2418, 3069, 4351]


@pytest.mark.parametrize("seed", [*range(200), *REGRESSION_SEEDS])
def test_random_graph_matches_source(seed):
    check_graph(seed, random_tf if seed % 2 else random_onnx)
