"""The protobuf messages of the older logs, declared here so that TensorFlow is not needed.

They match `tensorflow.SequenceExample` and `google.protobuf.Struct` on the wire and in text. Maps are
declared as the repeated entries that they are sent as, which keeps columns and functions in order.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64, "string": _Field.TYPE_STRING}
_MESSAGES = {  # each field is: name, number, type, whether it repeats
    "FloatList": [("value", 1, "float", True)],
    "Int64List": [("value", 1, "int64", True)],
    "Feature": [("float_list", 2, "FloatList", False), ("int64_list", 3, "Int64List", False)],
    "FeatureList": [("feature", 1, "Feature", True)],
    "Column": [("key", 1, "string", False), ("value", 2, "FeatureList", False)],
    "FeatureLists": [("feature_list", 1, "Column", True)],
    "SequenceExample": [("feature_lists", 2, "FeatureLists", False)],
    "Value": [("string_value", 3, "string", False)],
    "Function": [("key", 1, "string", False), ("value", 2, "Value", False)],
    "Struct": [("fields", 1, "Function", True)],
}


def _build_pool() -> descriptor_pool.DescriptorPool:
    # proto2 writes a string that is set but empty, as LLVM does for a function with no steps.
    file = descriptor_pb2.FileDescriptorProto(name="log.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind, repeats in fields:
            label = _Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _SCALARS:
                field.type = _SCALARS[kind]
                field.options.packed = repeats
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


FeatureList = _message_class("FeatureList")
SequenceExample = _message_class("SequenceExample")
Function = _message_class("Function")
Struct = _message_class("Struct")
