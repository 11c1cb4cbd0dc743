"""An ONNX model, made plain enough for old runtimes and for compilers. It needs the extra."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper
from onnxscript import ir, optimizer

OPSET, IR_VERSION = 18, 8


def as_portable(model: ModelProto) -> ModelProto:
    """A model of static shapes, without float64, sequences, functions and constant arithmetic."""
    folded = ir.from_proto(model)
    optimizer.inline(folded)
    # Not its whole optimizer, which takes x + 1e-8 for x.
    optimizer.fold_constants(folded, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(folded)
    model = ir.to_proto(folded)
    _narrow_floats(model)
    for node in model.graph.node:
        has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
        if node.domain or "Sequence" in node.op_type or has_graphs:
            raise ValueError(
                f"portable=True allows no {node.op_type}, which this policy needs. Replace that "
                "operation, or leave the option out."
            )
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OPSET)
    model.ir_version = IR_VERSION
    return model


def _narrow_floats(model: ModelProto) -> None:
    graph = model.graph
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
    for node, attribute in attributes:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.DOUBLE:
            attribute.i = TensorProto.FLOAT
    for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
        if tensor.data_type == TensorProto.DOUBLE:
            with np.errstate(over="ignore"):  # Such a bound stands for none.
                narrow = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
