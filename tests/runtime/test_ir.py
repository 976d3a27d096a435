"""Runs the text tests in tests/ir through tensorferry-opt. docs/ir.md describes their format."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import COMMAND

OPT = Path(COMMAND).with_name("tensorferry-opt")
IR_DIRECTORY = Path(__file__).parents[1] / "ir"


@dataclass
class Case:
    name: str
    text: str

    def get_directives(self, keyword):
        return re.findall(rf"^// {keyword}(?:: (.*))?$", self.text, re.MULTILINE)

    @property
    def arguments(self):
        return shlex.split(self.get_directives("RUN")[0])


def list_cases():
    for path in sorted(IR_DIRECTORY.rglob("*.ir")):
        for index, text in enumerate(path.read_text().split("// -----\n")):
            yield Case(f"{path.relative_to(IR_DIRECTORY)}:{index}", text)


def run_opt(*arguments, text=""):
    result = subprocess.run([OPT, *arguments], input=text, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr + result.stdout
    return result.stdout


def canonicalize(lines):
    """Names each value by a hash of its definition, and sorts the lines.

    C++ leaves the evaluation order of arguments unspecified, so compilers differ in the order of independent nodes.
    """
    names, canonical = {}, []

    def rename_values(text):
        return re.sub(r"%\d+", lambda match: names.get(match[0], match[0]), text)

    # The number of a data-dependent dimension is that of a node.
    for line in (re.sub(r"([?#])\d+", r"\1", line) for line in lines):
        declaration, _, operation = line.partition(" = ")
        # A region parameter has no operation, and is identified by the line before it.
        definition = rename_values(operation) or canonical[-1:]
        for index, name in enumerate(re.findall(r"(%\d+):", declaration)):
            names[name] = f"%{hash(str(definition))}.{index}"
        canonical.append(rename_values(line))
    return sorted(canonical)


@pytest.mark.parametrize("case", list(list_cases()), ids=lambda case: case.name)
def test_text_case(case):
    has_tolerance = "--tolerance" in case.arguments or case.get_directives("NOT-EVALUATED")
    actual = run_opt(*case.arguments, *([] if has_tolerance else ["--tolerance", "1e-4"]), text=case.text)
    folded = run_opt("--pass", "fold", text=case.text)
    if case.get_directives("UNCHANGED"):
        assert actual == folded
    else:
        assert actual != folded
        lines, expected = actual.splitlines(), case.get_directives("CHECK")
        if canonicalize(lines) != canonicalize(expected):
            assert lines == expected
    graph = re.sub(r"^//.*\n", "", actual, flags=re.MULTILINE)
    assert run_opt(text=graph) == graph, "the printed IR does not parse back to itself"


def list_targets():
    result = subprocess.run([OPT, "--target", "unknown", "--list"], capture_output=True, text=True, timeout=60)
    return re.search(r"one of:? (.*)", result.stderr)[1].split(", ")


def list_names(kind, *arguments):
    return set(re.findall(rf"^{kind} (.*)", run_opt("--list", *arguments), re.MULTILINE))


def list_backend_names(kind):
    """The patterns or passes that some backend adds to the target-independent ones."""
    options = [["--target", target] for target in list_targets()] + [["--target", "tensorrt", "--nms-plugin"]]
    return set().union(*(list_names(kind, *arguments) for arguments in options)) - list_names(kind)


def list_tested_patterns(*, is_unchanged):
    cases = [case for case in list_cases() if bool(case.get_directives("UNCHANGED")) == is_unchanged]
    return {name for case in cases for name in re.findall(r"--pattern (\w+)", " ".join(case.arguments))[:1]}


@pytest.mark.parametrize("get_names", [list_names, list_backend_names], ids=["transforms", "backends"])
def test_every_pattern_has_a_matching_and_a_non_matching_case(get_names):
    names = get_names("pattern")
    assert names
    assert sorted(names - list_tested_patterns(is_unchanged=False)) == []
    assert sorted(names - list_tested_patterns(is_unchanged=True)) == []


def test_every_backend_pass_has_a_case():
    # The text form has no shape constraints, so only the runtime tests cover this pass.
    names = list_backend_names("pass") - {"insert_shape_check"}
    tested = {argument for case in list_cases() if case.get_directives("CHECK") for argument in case.arguments}
    assert sorted(names - tested) == []
