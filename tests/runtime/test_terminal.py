"""Terminal behavior: color, progress output and shell completions."""

import contextlib
import os
import pty
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COMMAND, run_tensorferry
from onnx_models import parse_model


@pytest.fixture(autouse=True)
def set_up_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NO_COLOR", raising=False)
    Path("m.onnx").write_bytes(parse_model("main (float[2] x) => (float[2] y) { y = Neg (x) }").SerializeToString())


def run_on_terminal(*arguments, keys=""):
    """Runs a command on a pseudoterminal, sends `keys` as input and returns the output."""
    master_fd, slave_fd = pty.openpty()
    output = b""
    with subprocess.Popen(arguments, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, start_new_session=True):
        os.close(slave_fd)
        os.write(master_fd, keys.encode())
        with contextlib.suppress(OSError):  # Reading a closed pseudoterminal raises EIO.
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    return output.decode()


def test_color_is_used_only_on_a_terminal(monkeypatch):
    arguments = ("convert", "m.onnx", "-o", "m.tflite")
    assert "\x1b[1;32mVerified\x1b[0m" in run_on_terminal(COMMAND, *arguments)
    assert "\x1b[1;31merror: \x1b[0m" in run_on_terminal(COMMAND, *arguments, "--input=z")
    assert "\x1b" not in run_tensorferry(*arguments).stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[1;" not in run_on_terminal(COMMAND, *arguments)


def test_progress_is_shown_and_cleared(monkeypatch):
    Path("python3").write_text(f'#!/bin/sh\nsleep 0.5\nexec {shlex.quote(sys.executable)} "$@"\n')
    Path("python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    arguments = (COMMAND, "verify", "m.onnx", "m.onnx", "--real")
    progress, _, result = run_on_terminal(*arguments).rpartition("\r\x1b[K")
    assert "Running the framework..." in progress and "\n" not in progress and "Verified" in result
    assert run_on_terminal(*arguments, "--quiet") == ""


COMPLETIONS = {
    "tensorferry ins": "tensorferry inspect",
    "tensorferry verify --to": "tensorferry verify --tolerance",
    "tensorferry convert --layout nh": "tensorferry convert --layout nhwc",
    "tensorferry convert m.o": "tensorferry convert m.onnx",
    "tensorferry completions z": "tensorferry completions zsh",
}


def write_completion_script(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    Path("script").write_text(run_tensorferry("completions", shell).stdout)


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_tab_completes_a_line(shell):
    write_completion_script(shell.split()[0])
    keys = "source ./script; tensorferry() { echo tensorferry $@ >> typed; }\n"
    run_on_terminal(*shell.split(), "-i", keys=keys + "".join(f"{line}\t\n" for line in COMPLETIONS) + "exit\n")
    assert Path("typed").read_text().splitlines() == list(COMPLETIONS.values())


def test_fish_completions_match():
    write_completion_script("fish")
    script = "function tensorferry; end; source script" + "".join(f"; complete -C '{line}'" for line in COMPLETIONS)
    completions = subprocess.run(["fish", "--no-config", "-c", script], capture_output=True, text=True).stdout
    assert [completion.split("\t")[0] for completion in completions.splitlines()] == [
        line.split()[-1] for line in COMPLETIONS.values()
    ]
