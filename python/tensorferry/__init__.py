"""Converts PyTorch, TensorFlow, Keras and ONNX models for LiteRT and TensorRT, and verifies the outputs."""

from ._calls import convert, inspect, verify
from ._native import version as __version__
from ._results import Error, InternalError, MismatchError, Result, UsageError
from .engine import EngineCheck, check_engine

__all__ = [
    "EngineCheck",
    "Error",
    "InternalError",
    "MismatchError",
    "Result",
    "UsageError",
    "__version__",
    "check_engine",
    "convert",
    "inspect",
    "verify",
]
