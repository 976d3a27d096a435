"""The command-line options of tensorferry-opt."""

import re
import subprocess

import pytest
from test_ir import OPT

GRAPH = "x: f32[3]\n%1: f32[3] = binary.mul x 1.0\nreturn %1\n"
SIMPLIFIED = "x: f32[3]\nreturn x\n"
PIPELINE = ["--pass", "fold", "--pass", "simplify"]


def run_on_graph(*arguments):
    return subprocess.run([OPT, *arguments], input=GRAPH, capture_output=True, text=True, timeout=60)


def test_print_after_prints_only_the_named_pass():
    result = run_on_graph(*PIPELINE, "--print-after", "fold")
    assert (result.stderr, result.stdout) == (f"// After fold\n{GRAPH}", SIMPLIFIED)


def test_print_after_all_prints_every_pass():
    assert (
        run_on_graph(*PIPELINE, "--print-after-all").stderr == f"// After fold\n{GRAPH}// After simplify\n{SIMPLIFIED}"
    )


def test_timing_prints_one_line_per_pass():
    result = run_on_graph(*PIPELINE, "--timing")
    assert re.fullmatch(r"// +\d+\.\d{3} ms  fold\n// +\d+\.\d{3} ms  simplify\n", result.stderr)
    assert result.stdout == SIMPLIFIED


@pytest.mark.parametrize("kind", ["pass", "pattern"])
def test_unknown_name_is_an_error(kind):
    result = run_on_graph(f"--{kind}", "missing")
    assert result.returncode == 1
    assert f"there is no {kind} 'missing'" in result.stderr
