"""Whether TensorRT can read an ONNX model, going by the table of operators that onnx-tensorrt gives for 10.15."""

import onnx
from onnx import TensorProto, helper

from vision_uq.runtime.errors import ConfigError

# Those of opset 18 that it supports, without the loops and the random ones, which no exported model has.
_SUPPORTED = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu
    Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace Div Einsum Elu Equal Erf Exp
    Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
    Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization
    IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul Max
    MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg Not OneHot Or PRelu Pad Pow RNN Range Reciprocal
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize RoiAlign Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu
    Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
_TAKE_BOOLEANS = frozenset(
    """
    And Cast CastLike Concat Expand EyeLike Flatten Gather GatherElements GatherND Identity Not OneHot Or Reshape Shape
    Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
_NUMBER_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}
_NUMBER_TYPES |= {TensorProto.INT32, TensorProto.INT64}
_LARGEST_K = 3839


def check_for_tensorrt(model: onnx.ModelProto) -> None:
    """It is an error if the table rules out one of the model's operators, or the way in which it is used."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: x.elem_type for name, x in values.items()} | {x.name: x.data_type for x in graph.initializer}
    constants = {x.name: x for x in graph.initializer}
    for node in graph.node:
        if fault := _fault(node, {types[name] for name in node.input if name in types}, constants):
            raise ConfigError(
                f"TensorRT cannot run this model, since it does not support {fault}. Without size=, the file is made "
                "for onnxruntime and OpenVINO."
            )


def _fault(node: onnx.NodeProto, input_types: set[int], constants: dict[str, onnx.TensorProto]) -> str | None:
    operator = node.op_type
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if node.domain or operator not in _SUPPORTED:
        return f"the operator {operator}"
    allowed = _NUMBER_TYPES | ({TensorProto.BOOL} if operator in _TAKE_BOOLEANS else set())
    if others := input_types - allowed - ({TensorProto.UINT8} if operator == "Cast" else set()):
        return f"{operator} on {TensorProto.DataType.Name(others.pop())}"
    if operator == "Resize" and (attributes.get("antialias") or attributes.get("mode") == b"cubic"):
        return "cubic or antialiased scaling"
    if operator.endswith("Pool") and {*attributes.get("dilations", [1])} != {1}:
        return "dilated pooling"
    if operator in ("MaxPool", "LayerNormalization") and any(node.output[1:]):
        return f"more than one output of {operator}, such as the indices that SegNet unpools by"
    if operator.startswith("Reduce") and any(name and name not in constants for name in node.input[1:]):
        return f"{operator} along axes that are computed"
    if operator == "ScatterND" and attributes.get("reduction", b"none") != b"none":
        return "ScatterND with a reduction"
    if operator == "TopK" and (count := constants.get(node.input[1])):
        return f"TopK of more than {_LARGEST_K} values" if onnx.numpy_helper.to_array(count) > _LARGEST_K else None
    return None
