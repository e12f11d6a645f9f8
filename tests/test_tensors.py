import json
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest

from suboz import SubozError, TensorSpec

TYPES = {
    "float": np.float32,
    "double": np.float64,
    **{f"{sign}int{bits}_t": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
VALID = {"name": "x", "type": "int64_t", "port": 0, "shape": [1]}


@pytest.mark.parametrize(("type_name", "dtype"), TYPES.items())
def test_each_type_agrees_with_numpy_struct_and_json(type_name, dtype):
    spec = TensorSpec("x", dtype, (2, 4, 10), port=3)
    assert spec.to_json() == {"name": "x", "type": type_name, "port": 3, "shape": [2, 4, 10]}
    assert TensorSpec.from_json(spec.to_json()) == spec == pickle.loads(pickle.dumps(spec))
    assert spec.dtype == dtype
    assert (spec.element_count, spec.element_size) == (80, np.dtype(dtype).itemsize)
    assert spec.nbytes == np.zeros(spec.shape, dtype).nbytes
    assert struct.pack("=" + spec.struct_format, 7) == np.array(7, dtype).tobytes()


def test_json_has_llvms_key_order_and_ignores_extra_keys():
    spec = TensorSpec.from_json({"shape": [1], "port": 0, "note": 1, "type": "int64_t", "name": "x"})
    assert json.dumps(spec.to_json()) == json.dumps(VALID)


def test_equality_needs_all_four_fields():
    spec = TensorSpec("x", np.int64, [1])
    assert {spec: 1}[TensorSpec("x", "int64", (np.int32(1),), 0)] == 1
    assert spec != spec.renamed("y")
    assert spec != TensorSpec("x", np.uint64, [1])
    assert spec != TensorSpec("x", np.int64, [1, 1])
    assert spec != TensorSpec("x", np.int64, [1], port=1)
    with pytest.raises(AttributeError):
        spec.port = 1


def test_scalars_have_one_element_and_empty_tensors_none():
    assert TensorSpec("x", np.int16, ()).nbytes == 2
    assert TensorSpec("x", np.int16, (3, 0)).nbytes == 0


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "not an object"),
        ({}, '"name".*"type".*"port".*"shape"'),
        (VALID | {"type": "float32"}, "LLVM calls 'float'"),
        (VALID | {"type": "bool"}, "not one of float, double"),
        (VALID | {"port": True}, '"port"'),
        (VALID | {"port": -1}, "port -1"),
        (VALID | {"shape": [1.5]}, '"shape"'),
        (VALID | {"shape": [-1, 214]}, "fixed sizes"),
        (VALID | {"shape": [1 << 20, 1 << 20]}, "too large"),
        (VALID | {"shape": [1] * 33}, "too large"),
    ],
)
def test_bad_json_is_explained(value, message):
    with pytest.raises(SubozError, match=message):
        TensorSpec.from_json(value)


@pytest.mark.parametrize("dtype", [bool, np.float16, str, None, "no such type"])
def test_types_that_llvm_lacks_are_refused(dtype):
    with pytest.raises(SubozError, match="LLVM lacks"):
        TensorSpec("x", dtype, [1])


def test_the_package_specs_and_the_stream_parser_load_no_heavy_library():
    program = f"""
import sys, suboz, suboz.logs.stream
assert suboz.TensorSpec.from_json({VALID}).nbytes == 8
print(sorted({{"numpy", "tensorflow", "google.protobuf"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
