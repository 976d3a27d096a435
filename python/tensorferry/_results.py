"""The results and exceptions of the public functions."""

import html
import json
from typing import Any, Self

from . import _native


class Record(dict[str, Any]):
    """An object of the command's JSON, whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self)]


class Result(Record):
    """Has the fields that the command prints with --json. Its repr is the text that the command prints."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text.rstrip()

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self._text)}</pre>'


class Error(Exception):
    """The model cannot be read, converted or verified. `result` has the details."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @classmethod
    def _from_message(cls, code: str, message: str) -> Self:
        return cls(Result({"error": message, "code": code, "command": None, "suggestions": []}, f"error: {message}"))

    @property
    def obstacles(self) -> list[Record]:
        """The error diagnostics. Each has a `code`, a `text` and the source `nodes` that it concerns."""
        return list(self.result.get("obstacles", []))

    @property
    def code(self) -> str:
        """The diagnostic code of the first error, or of the failed verification."""
        return (self.obstacles[0] if self.obstacles else self.result.get("check") or self.result).code


class UsageError(Error, ValueError):
    """The options are invalid, or name a tensor that the model does not have."""


class MismatchError(Error):
    """The outputs of the converted model differ from those of its source. `result.check` says where."""


class InternalError(Error):
    """A bug in tensorferry."""


def unwrap_result(native: _native.CallResult, allow_obstacles: bool = False) -> Result:
    """Returns the result of a native call, or raises the exception for its status."""
    result = Result(json.loads(native.json, object_hook=Record), native.text.decode(errors="replace"))
    if native.status == 0 or (allow_obstacles and "obstacles" in result):
        return result
    if result.get("code") == "internal-error":
        raise InternalError(result)
    raise (Error, UsageError, MismatchError)[native.status - 1](result)
