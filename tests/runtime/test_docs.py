"""Runs the examples in the README and the docs, and checks the docs' links, paths and identifiers against the tree.

Python blocks run unchanged. A command runs on a model that is generated to match its flags, unless the page creates it.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from harness import make_floats, run_tensorferry
from test_ir import IR_DIRECTORY, run_opt

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CONTRIBUTOR_PAGES = [ROOT / "CONTRIBUTING.md", ROOT / "docs/architecture.md", *sorted(ROOT.glob("docs/adding-*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
IMAGE_SIZE = 32


def for_each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def list_code_blocks(page):
    """Returns (language, text) pairs."""
    return CODE_BLOCK.findall(page.read_text())


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def read_sources(*directories):
    paths = (path for directory in directories for path in (ROOT / directory).rglob("*"))
    return "\n".join(path.read_text() for path in paths if path.suffix in (".cc", ".h", ".py", ".txt"))


def get_flag_values(arguments, *flags):
    return [arguments[i + 1] for i, argument in enumerate(arguments[:-1]) if argument in flags]


def get_input_shapes(arguments):
    """Returns the shapes by input name, with None for a dynamic dimension."""
    shapes = {}
    for name, _, shape in (value.partition("=") for value in get_flag_values(arguments, "--input") or ["image"]):
        dims = re.split(",|(?<=[0-9])x", shape or f"batch,{IMAGE_SIZE},{IMAGE_SIZE},3")
        shapes[name.split(":")[0]] = [int(dim) if dim.isdigit() else None for dim in dims]
    return shapes


def build_graph(arguments):
    """Builds a small classifier with the tensors that `arguments` name."""
    with tf.Graph().as_default() as graph:
        scores = 0
        for name, shape in get_input_shapes(arguments).items():
            x = tf.compat.v1.placeholder("float32", shape, name)
            if len(shape) == 4:
                x = tf.transpose(x, [0, 2, 3, 1]) if shape[1] == 3 else x
                x = tf.reduce_max(tf.nn.relu(tf.nn.conv2d(x, make_floats(3, 3, x.shape[3], 8), 8, "SAME")), (1, 2))
            scores += tf.tensordot(x, make_floats(x.shape[-1], 4), 1)
        for name in get_flag_values(arguments, "--set"):
            scores += tf.compat.v1.placeholder("float32", [], name.partition("=")[0].split(":")[0])
        for i, name in enumerate(get_flag_values(arguments, "--output") or ["scores"]):
            tf.identity(scores + i, name.split(":")[0])
    return graph


def write_model(path, arguments):
    signature_keys = get_flag_values(arguments, "--signature")
    if path.suffix in (".keras", ".h5"):
        name, shape = next(iter(get_input_shapes(arguments).items()))
        image = keras.Input(shape[1:], name=name)
        keras.Model(image, keras.layers.Conv2D(4, 3, 8)(image)).save(path)
    elif path.suffix == ".tflite" and signature_keys:
        write_model(Path("signed"), arguments)
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model("signed", signature_keys).convert())
    elif path.suffix in (".onnx", ".tflite"):
        write_model(frozen := Path("source.pb"), arguments)
        assert run_tensorferry("convert", frozen, "-o", path, "--no-verify").returncode == 0
    elif path.suffix == ".pt2":
        import torch

        example = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE)
        torch.export.save(torch.export.export(torch.nn.Conv2d(3, 4, 3, 8), (example,)), path)
    elif path.suffix == ".pb":
        path.write_bytes(build_graph(arguments).as_graph_def().SerializeToString())
    else:
        with tf.compat.v1.Session(graph=build_graph(arguments)) as session:
            get_tensor = session.graph.get_tensor_by_name
            inputs = {name: get_tensor(f"{name}:0") for name in get_input_shapes(arguments)}
            outputs = {name: get_tensor(f"{name}:0") for name in get_flag_values(arguments, "--output") or ["scores"]}
            signature = tf.compat.v1.saved_model.predict_signature_def(inputs, outputs)
            builder = tf.compat.v1.saved_model.Builder(str(path))
            tags = ",".join(get_flag_values(arguments, "--tag") or ["serve"]).split(",")
            signatures = dict.fromkeys(signature_keys or ["serving_default"], signature)
            builder.add_meta_graph_and_variables(session, tags, signatures)
            builder.save()


def write_samples(path, arguments):
    arrays = [
        make_floats(20, *(dim or IMAGE_SIZE for dim in shape[1:])) for shape in get_input_shapes(arguments).values()
    ]
    if path.suffix == ".npz":
        np.savez(path, *arrays)
    elif path.suffix == ".npy":
        np.save(path, *arrays)
    else:
        for i, file in enumerate([path] if path.suffix else [path / f"{i}.jpg" for i in range(20)]):
            pixels = make_floats(IMAGE_SIZE, IMAGE_SIZE, 3, low=0, high=255, seed=i).astype("uint8")
            tf.io.write_file(str(file), (tf.io.encode_png if file.suffix == ".png" else tf.io.encode_jpeg)(pixels))


def run_command(line, may_fail, page_files):
    """Generates the files that the command `line` reads, other than `page_files`, and runs it."""
    arguments = shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]
    if arguments[0] in ("convert", "inspect", "verify") and not arguments[1].startswith("-"):
        if (model := Path(arguments[1])) not in page_files:
            shutil.rmtree(model, ignore_errors=True)
            model.parent.mkdir(parents=True, exist_ok=True)
            write_model(model, arguments)
        for path in get_flag_values(arguments, "--calibrate", "--data"):
            write_samples(Path(path), arguments)
        if arguments[0] == "verify":
            constants = [f"--set={value}" for value in get_flag_values(arguments, "--set")]
            assert run_tensorferry("convert", model, "-o", arguments[2], *constants).returncode == 0
    result = run_tensorferry(*arguments)
    has_valid_flags = not re.search("--help|there is no flag", result.stderr)
    assert result.returncode == 0 or (may_fail and has_valid_flags), f"{line}\n{result.stdout}{result.stderr}"


@for_each_page([page for page in PAGES if page != TUTORIAL])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for --real
    namespace, page_files = {}, set()
    for language, text in list_code_blocks(page):
        if language == "python":
            for name in re.findall(r'(?:convert|inspect|verify)\("([^"]+)"', text):
                if not Path(name).exists():
                    write_model(Path(name), [])
            previous_files = set(Path().iterdir())
            exec(compile(text, page, "exec"), namespace)
            page_files |= set(Path().iterdir()) - previous_files
        elif "tensorferry convert MODEL" not in text:  # the synopsis
            for line in re.findall(r"^(?:\$ )?(tensorferry .*)", text.replace("\\\n", " "), re.MULTILINE):
                run_command(line, re.search("^error", text, re.MULTILINE), page_files)


def mask_measurements(output):
    """Replaces versions, and the measured values that depend on the CPU."""
    return re.sub(r"(relative error|index) \S+|\d+\.\d\S*", "#", output)


def test_tutorial_prints_the_quoted_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, python_output = {}, io.StringIO()
    for language, text in list_code_blocks(TUTORIAL):
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as python_output:
                exec(compile(text, TUTORIAL, "exec"), namespace)
        elif language == "text":
            assert python_output.getvalue() == text
        elif match := re.fullmatch(r"(?:\$ )?tensorferry (.*?)\n(.*)", text, re.DOTALL):
            result = run_tensorferry(*shlex.split(match[1]))
            assert (result.returncode != 0) == match[2].startswith("error"), result.stderr
            if language == "console":
                assert mask_measurements(result.stdout + result.stderr) == mask_measurements(match[2])


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@for_each_page(PAGES)
def test_links_and_paths_exist(page):
    prose = read_prose(page)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in list_anchors(linked), f"{path}#{anchor}"
    paths = re.findall(r"[` ]((?:src|tests|scripts|benchmarks|python|include|examples|docs)/[\w./*-]*\w)", prose)
    # An upper-case component is a placeholder.
    assert [path for path in paths if not re.search("/[A-Z]{3}", path) and not any(ROOT.glob(path))] == []


@for_each_page(CONTRIBUTOR_PAGES)
def test_contributor_pages_quote_existing_code(page):
    source = read_sources("src", "include", "python", "tests") + (ROOT / "Makefile").read_text()
    quotes = [text for language, text in list_code_blocks(page) if language == "cpp"]
    assert [quote for quote in quotes if quote not in source] == []
    identifiers = re.findall(r"`(?:\w+::)?(\w+)`", read_prose(page))
    assert set(identifiers) - set(re.findall(r"\w+", source)) == set()


def test_diagnostics_page_lists_exactly_the_declared_codes():
    declared = re.findall(r'DiagnosticCode k\w+\{\s*"([^"]+)"', read_sources("src"))
    listed = re.findall(r"^\| `([a-z0-9-]+)` \|", (ROOT / "docs/diagnostics.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(set(declared))


def test_ir_page_lists_every_op_and_attribute():
    source, page = read_sources("src/ops"), (ROOT / "docs/ir.md").read_text()
    attribute_visitors = re.findall(r"void visit_attributes\(.*?\}$", source, re.MULTILINE | re.DOTALL)
    names = re.findall(r'kName = "(\w+)"', source) + re.findall(r'"([\w ]+)"', "".join(attribute_visitors))
    assert [name for name in " ".join(names).split() if f"`{name}`" not in page] == []


def test_ir_page_examples_match_the_tool():
    text_tests = "".join(path.read_text() for path in IR_DIRECTORY.rglob("*.ir"))
    for language, text in list_code_blocks(ROOT / "docs/ir.md"):
        if language == "ir":
            assert text in text_tests if "// RUN" in text else run_opt(text=text) == text
