"""The schemas in src/formats are subsets of the official ones, and must have the same field numbers and types."""

import re
import subprocess
from pathlib import Path

import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite
from google.protobuf import descriptor_pb2, descriptor_pool
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

FORMATS = Path(__file__).parents[2] / "src/formats"
EXTENSION_FIELDS = {"mapped"}


def get_wire_signature(field):
    """Normalizes wire-compatible types: string to bytes and enum to int32. A map is a repeated field."""
    kinds = {field.TYPE_STRING: field.TYPE_BYTES, field.TYPE_ENUM: field.TYPE_INT32}
    return field.name, kinds.get(field.type, field.type), field.is_repeated


def assert_is_subset(subset, official, visited):
    if subset.full_name in visited:
        return
    visited.add(subset.full_name)
    for field in subset.fields:
        if field.name not in EXTENSION_FIELDS:
            official_field = official.fields_by_number[field.number]
            assert get_wire_signature(field) == get_wire_signature(official_field), field.full_name
            for value in field.enum_type.values if field.enum_type else ():
                assert official_field.enum_type.values_by_name[value.name].number == value.number
            if field.message_type:
                assert_is_subset(field.message_type, official_field.message_type, visited)


TENSORFLOW_ROOTS = [
    saved_model_pb2.SavedModel,
    tensor_bundle_pb2.BundleHeaderProto,
    tensor_bundle_pb2.BundleEntryProto,
    CheckpointState,
]


@pytest.mark.parametrize(("name", "roots"), [("onnx", [onnx.ModelProto]), ("tensorflow", TENSORFLOW_ROOTS)])
def test_protobuf_fields(name, roots, tmp_path):
    subprocess.run(["protoc", "-I", FORMATS / name, "-o", tmp_path / "set", f"{name}.proto"], check=True)
    file = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file[0]
    subset = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    visited = set()
    for root in roots:
        assert_is_subset(subset.message_types_by_name[root.DESCRIPTOR.name], root.DESCRIPTOR, visited)
    assert len(visited) >= len(subset.message_types_by_name)


def find_declarations(keyword):
    text = re.sub("//.*", "", (FORMATS / "tflite/tflite.fbs").read_text())
    matches = re.findall(rf"(?:{keyword}) (\w+)[^{{]*{{([^}}]*)}}", text)
    assert matches
    return matches


def test_tflite_enumerations():
    for name, body in find_declarations("enum|union"):
        for index, member in enumerate(body.split(",")):
            key, _, number = member.partition("=")
            assert getattr(getattr(tflite, name), key.strip()) == int(number or index), member


class SlotRecorder:
    """A mock FlatBuffers builder that records the slot and default value of a field in the official generated code."""

    def __getattr__(self, method):
        return lambda slot, value, default: setattr(self, "call", (slot, default))


def test_tflite_tables():
    unions = [name for name, _ in find_declarations("union")]
    for table, body in find_declarations("table"):
        slot = 0
        for name, kind, rest in re.findall(r"(\w+): ([\w\[\]]+)([^;]*);", body):
            slot += kind in unions
            if "deprecated" not in rest:
                recorder = SlotRecorder()
                getattr(tflite, f"{table}Add{name.title().replace('_', '')}")(recorder, 0)
                default = rest.strip(" =")
                assert recorder.call == (slot, 1 if default == "true" else float(default or 0)), f"{table}.{name}"
            slot += 1
