"""An ONNX model, made plain enough for old runtimes and for compilers. It needs the extra."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from onnxscript import ir, optimizer

from gym_specs.export._precision import is_too_coarse

OPSET, IR_VERSION = 18, 8


def as_portable(model: ModelProto) -> ModelProto:
    """A model of static shapes, without float64, sequences, functions and constant arithmetic."""
    folded = ir.from_proto(model)
    optimizer.inline(folded)
    # Not its whole optimizer, which takes x + 1e-8 for x.
    optimizer.fold_constants(folded, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(folded)
    model = ir.to_proto(folded)
    _refuse_needed_float64(model.graph)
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


def _refuse_needed_float64(graph: GraphProto) -> None:
    """Look for a large offset in float64, from any wrapper or scaler, and the factor after it."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    doubles = {
        name: abs(numpy_helper.to_array(tensor))
        for name, tensor in tensors.items()
        if tensor.data_type == TensorProto.DOUBLE
    }
    sources = {value.name: {value.name} for value in graph.input}
    for node in graph.node:
        inputs = set().union(*(sources.get(name, ()) for name in node.input))
        sources.update(dict.fromkeys(node.output, inputs))
        offset = next((doubles[name] for name in node.input if name in doubles), None)
        if node.op_type not in ("Add", "Sub") or offset is None:
            continue
        with np.errstate(all="ignore"):
            gap = np.spacing(offset.astype(np.float32))
            is_refused = is_too_coarse(gap, gap * _factor_after(node, graph, doubles))
        if is_refused:
            raise ValueError(
                f"portable=True has no float64, and {sorted(inputs)} lie near {offset.max():g}, "
                "which is too far from 0 for float32, as a timestamp is. Subtract an offset in the "
                "environment and train again, or leave that option out."
            )


def _factor_after(node: NodeProto, graph: GraphProto, doubles: dict[str, np.ndarray]) -> np.ndarray:
    for later in graph.node:
        if later.op_type in ("Mul", "Div") and node.output[0] in later.input:
            for name in doubles.keys() & set(later.input):
                return doubles[name] if later.op_type == "Mul" else 1 / doubles[name]
    return np.ones(())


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
