"""Builds an ONNX graph node by node, and defines the values that flow through it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

# Runtimes have most operators for these types, so the graph uses no others.
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)

Shape = tuple[Any, ...]  # A size is a number, or a symbolic multiple of the batch size.
Value = Any  # A `Tensor`; or a constant, as a NumPy or JAX array.


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the graph's inputs."""

    name: str
    dtype: np.dtype
    shape: Any = None  # None where it is not needed.
    depth: int = 0  # How many loop bodies enclose it.


class UnsupportedError(Exception):
    """The program uses something that has no translation to ONNX."""

    place = ""  # The file and line in the model's source.


def graph_dtype(dtype: Any) -> np.dtype:
    """The type in which the graph holds values of `dtype`."""
    for kind, wide in ((jnp.bool_, BOOL), (jnp.integer, INT), (jnp.floating, FLOAT)):
        if jnp.issubdtype(dtype, kind):
            return wide
    raise UnsupportedError(f"values of the type {dtype}")


def onnx_type(dtype: Any) -> int:
    name = np.dtype(dtype).name
    return TensorProto.DataType.Value("FLOAT" if name == "float32" else name.upper())


def batch_dependent(shape: Shape) -> list[bool]:
    """For each axis, whether its size depends on the batch size."""
    return [jax.export.is_symbolic_dim(size) for size in shape]


def declaration(tensor: Tensor) -> ValueInfoProto:
    """Describes an input or output of a graph."""
    shape = [str(size) if any(batch_dependent((size,))) else int(size) for size in tensor.shape]
    return helper.make_tensor_value_info(tensor.name, onnx_type(tensor.dtype), shape)


class Graph:
    """An ONNX graph under construction.

    Each node goes into the outermost scope that has its inputs, so loops repeat no work.
    """

    def __init__(self, example: Tensor) -> None:
        """`example` is any input of the graph. Its first axis gives the batch size."""
        self.scopes: list[list[NodeProto]] = [[]]
        self.constants: dict[str, Value] = {}
        self._names = (f"#{number}" for number in itertools.count())
        self._named: dict[Any, str] = {}
        self._batch = example.shape[0]
        self._batch_size = self.op("Shape", example, dtype=INT, end=1)

    def op(
        self, kind: str, *inputs: Value, dtype: Any = None, shape: Any = None, **attributes: Any
    ) -> Tensor:
        """Adds a node with one output, which by default has the type of the first input."""
        (output,) = self.ops(kind, inputs, [dtype or graph_dtype(inputs[0].dtype)], **attributes)
        return replace(output, shape=shape)

    def ops(
        self, kind: str, inputs: Sequence[Value], dtypes: Sequence[np.dtype], **attributes: Any
    ) -> list[Tensor]:
        """Adds a node with one output for each of `dtypes`."""
        tensors = [self._tensor(value) for value in inputs]
        # A loop's body may read anything that is in scope.
        depth = len(self.scopes) - 1 if "body" in attributes else max(t.depth for t in tensors)
        outputs = [Tensor(next(self._names), dtype, None, depth) for dtype in dtypes]
        names = [tensor.name for tensor in tensors], [output.name for output in outputs]
        # Older onnxruntimes name fused nodes after these, and refuse a repeated name.
        self.scopes[depth].append(helper.make_node(kind, *names, outputs[0].name, **attributes))
        return outputs

    def body(self, inputs: Sequence[Any], build: Callable[..., Sequence[Value]]) -> GraphProto:
        """Builds a loop body by calling `build` on tensors shaped and typed like `inputs`."""
        depth = len(self.scopes)
        self.scopes.append([])
        arguments = [
            Tensor(next(self._names), graph_dtype(x.dtype), x.shape, depth) for x in inputs
        ]
        results = [self.output(value, next(self._names)) for value in build(*arguments)]
        declared = list(map(declaration, arguments)), list(map(declaration, results))
        return helper.make_graph(self.scopes.pop(), next(self._names), *declared)

    def output(self, value: Value, name: str) -> Tensor:
        """Gives `value` a name, as an output of the current scope."""
        self.scopes[-1].append(helper.make_node("Identity", [self._tensor(value).name], [name]))
        return Tensor(name, graph_dtype(value.dtype), value.shape)

    def sizes(self, shape: Shape) -> Value:
        """Turns a shape, whose sizes may be multiples of the batch size, into a vector."""
        pairs = list(zip(shape, batch_dependent(shape), strict=True))
        fixed = np.array([0 if varies else size for size, varies in pairs], INT)
        slope = np.array([size // self._batch if varies else 0 for size, varies in pairs], INT)
        if not slope.any():
            return fixed
        return self.op("Add", self.op("Mul", self._batch_size, slope), fixed)

    def cast(self, x: Value, dtype: np.dtype) -> Value:
        if (x.dtype if isinstance(x, Tensor) else graph_dtype(x.dtype)) == dtype:
            return x
        return self.op("Cast", x, dtype=dtype, shape=x.shape, to=onnx_type(dtype))

    def numeric(self, x: Value) -> Value:
        """Casts booleans to integers, for the many operators that do not take them."""
        return self.cast(x, INT) if x.dtype == BOOL else x

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        varies = batch_dependent(shape)
        if not isinstance(x, Tensor):
            return x.reshape(shape)
        if sum(varies) > 1 or 0 in shape:
            return self.op("Reshape", x, self.sizes(shape), shape=shape, allowzero=1)
        target = [-1 if free else size for size, free in zip(shape, varies, strict=True)]
        return self.op("Reshape", x, np.array(target, INT), shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in order)
        if (moved := [axis for axis in order if x.shape[axis] != 1]) == sorted(moved):
            return self.reshape(x, shape)
        if not isinstance(x, Tensor):
            return x.transpose(order)
        return self.op("Transpose", x, shape=shape, perm=[int(axis) for axis in order])

    def broadcast(self, x: Value, shape: Shape, axes: Sequence[int]) -> Value:
        """Repeats `x` to `shape`. The axes of `x` become the axes `axes` of the result."""
        sizes = dict(zip(axes, x.shape, strict=True))
        x = self.reshape(x, tuple(sizes.get(axis, 1) for axis in range(len(shape))))
        if x.shape == shape:
            return x
        grown = tuple(1 if old == new else new for old, new in zip(x.shape, shape, strict=True))
        return self.op("Expand", x, self.sizes(grown), shape=shape)

    def _tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, jax.Array):  # It may be a tracer, whose values are not known yet.
            key: Any = id(value)
        else:
            value = np.asarray(value)
            key = value.dtype, value.shape, value.tobytes()
        if key not in self._named:
            self._named[key] = next(self._names)
            self.constants[self._named[key]] = value
        return Tensor(self._named[key], graph_dtype(value.dtype), value.shape)
