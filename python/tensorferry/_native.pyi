import os

version: str

class InputSpec:
    def __init__(self, name: str, shape: list[int | str] | None, /) -> None: ...

class ConstantSpec:
    def __init__(self, name: str, values: list[float], shape: list[int], /) -> None: ...

class ConvertOptions:
    """Has an attribute for each keyword option of `convert` and `inspect`."""

class CallResult:
    status: int
    text: bytes
    json: str

_Path = str | os.PathLike[str]

def convert_model(model: _Path | memoryview, output: _Path, options: ConvertOptions, /) -> CallResult: ...
def inspect_model(model: _Path | memoryview, options: ConvertOptions, /) -> CallResult: ...
def verify_model(source: _Path | memoryview, converted: _Path, options: ConvertOptions, /) -> CallResult: ...
