"""A traced program as an ONNX model that onnxruntime can run. It needs the extra ``onnx``."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from onnxscript import ir, optimizer
from onnxscript.optimizer import remove_unused_nodes
from torch.export import ExportedProgram

from gym_specs.agent._internal import BLANK, CHECKSUM, MANIFEST, with_checksum
from gym_specs.export._precision import is_too_coarse
from gym_specs.export._tracing import without_torch_chatter

_NARROW = {
    TensorProto.BOOL,
    TensorProto.INT8,
    TensorProto.INT16,
    TensorProto.UINT8,
    TensorProto.UINT16,
    TensorProto.UINT32,
    TensorProto.UINT64,
}
# The operators that onnxruntime lacks for some of these types.
_KEEP_THEIR_TYPE = {
    *("Abs", "Add", "Clip", "CumSum", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Pad", "Sub"),
    *("ReduceMax", "ReduceMin", "ReduceSum", "Where"),
}
_HAVE_THEIR_OWN = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
OPSET, IR_VERSION = 18, 8


def as_model(
    program: ExportedProgram,
    inputs: list[str],
    outputs: list[str],
    manifest: str,
    is_portable: bool,
) -> bytes:
    """The content of an ``.onnx`` file."""
    try:
        with without_torch_chatter():
            # onnxscript's optimizer takes x + 1e-8 for x. onnxruntime has its own.
            exported = torch.onnx.export(
                program,
                input_names=inputs,
                output_names=outputs,
                dynamo=True,
                opset_version=OPSET if is_portable else None,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(
            f"torch cannot translate this policy to ONNX: {error.__cause__ or error}\n"
            "Export to .pt2, or replace that operation."
        ) from error
    assert exported is not None
    remove_unused_nodes(exported.model)
    model = onnx.shape_inference.infer_shapes(exported.model_proto)
    _widen_integers(model.graph)
    if is_portable:
        model = as_portable(model)
    _drop_notes(model.graph)
    onnx.helper.set_model_props(model, {MANIFEST: manifest})
    return model.SerializeToString()


def finished(content: bytes, spare_outputs: list[str], is_portable: bool) -> bytes:
    """The same model less some outputs, with a name for any batch axis, and with its checksum."""
    model = onnx.load_from_string(content)
    for output in [output for output in model.graph.output if output.name in spare_outputs]:
        model.graph.output.remove(output)
    remove_unused_nodes(model)
    if is_portable:  # A compiler needs the shape of every value.
        model.graph.ClearField("value_info")
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    else:
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.metadata_props.add(key=CHECKSUM, value=BLANK)
    return with_checksum(model.SerializeToString())


def _widen_integers(graph: GraphProto) -> None:
    """Do the arithmetic of narrow integers in int64, and cast the results back."""
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    nodes = [new for node in graph.node for new in _widened(node, types)]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _widened(node: NodeProto, types: dict[str, int]) -> Iterator[NodeProto]:
    first = 1 if node.op_type == "Where" else 0  # Its condition stays bool.
    narrow = [i for i, name in enumerate(node.input) if i >= first and types.get(name) in _NARROW]
    if not narrow or node.op_type not in _KEEP_THEIR_TYPE | _HAVE_THEIR_OWN:
        yield node
        return
    result, own_type = node.output[0], types[node.input[narrow[0]]]
    for position in narrow:
        wide = f"{result}.wide_input_{position}"
        yield onnx.helper.make_node("Cast", [node.input[position]], [wide], to=TensorProto.INT64)
        node.input[position] = wide
    if node.op_type in _HAVE_THEIR_OWN:
        yield node
        return
    node.output[0] = f"{result}.wide"
    yield node
    yield onnx.helper.make_node("Cast", [node.output[0]], [result], to=own_type)


def _drop_notes(graph: GraphProto) -> None:
    """torch's notes on each node hold the user's paths."""
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")


def as_portable(model: ModelProto) -> ModelProto:
    """A model of static shapes, without float64, sequences, functions and constant arithmetic."""
    folded = ir.from_proto(model)
    optimizer.inline(folded)
    # Not its whole optimizer, which takes x + 1e-8 for x.
    optimizer.fold_constants(folded, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(folded)
    model = ir.to_proto(folded)
    _refuse_needed_float64(model.graph)
    _split_offsets(model.graph)
    _narrow_floats(model)
    for node in model.graph.node:
        has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
        wraps = node.op_type == "Pad" and any(one.s == b"wrap" for one in node.attribute)
        if node.domain or "Sequence" in node.op_type or has_graphs or wraps:
            name = "circular padding" if wraps else node.op_type  # That came with opset 19.
            raise ValueError(
                f"portable=True allows no {name}, which this policy needs. Replace that "
                "operation, or leave the option out."
            )
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OPSET)
    model.ir_version = IR_VERSION
    return model


def _doubles(graph: GraphProto) -> dict[str, np.ndarray]:
    """The constants in float64."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {
        name: numpy_helper.to_array(tensor)
        for name, tensor in tensors.items()
        if tensor.data_type == TensorProto.DOUBLE
    }


def _split_offsets(graph: GraphProto) -> None:
    """Also subtract what float32 rounds off a mean, which is all that a constant feature shows."""
    doubles, nodes = _doubles(graph), []
    for node in graph.node:
        nodes.append(node)
        if node.op_type != "Sub" or (offset := doubles.get(node.input[1])) is None:
            continue
        with np.errstate(all="ignore"):
            rest = np.nan_to_num(offset - offset.astype(np.float32), posinf=0, neginf=0)
        if rest.any():
            result = node.output[0]
            node.output[0], name = f"{result}.rough", f"{result}.rest"
            graph.initializer.append(numpy_helper.from_array(np.asarray(rest), name))
            nodes.append(onnx.helper.make_node("Sub", [node.output[0], name], [result]))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _refuse_needed_float64(graph: GraphProto) -> None:
    """Look for a large offset in float64, from any wrapper or scaler, and the factor after it."""
    doubles = {name: abs(array) for name, array in _doubles(graph).items()}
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
