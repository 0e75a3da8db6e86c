"""The rule that translates each JAX primitive to ONNX operators.

A rule is `rule(g, step, *operands)`, where `g` is the graph and `step` describes the equation. To
support another primitive, add its name to `RULES` at the end of this file.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.onnx import indexing
from jaxhar.onnx.graph import (
    BOOL,
    FLOAT,
    INT,
    Shape,
    UnsupportedError,
    Value,
    batch_dependent,
    graph_dtype,
)
from jaxhar.onnx.interpreter import Interpreter, Rule, Step, in_jax

# Elementwise operations.

# These have the same names in ONNX, but capitalised.
_SAME_NAME = (
    *("add", "sub", "mul", "div", "pow", "max", "min", "neg", "abs", "sign", "floor", "ceil"),
    *("sqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_NO_CHANGE = ("copy", "device_put", "name", "optimization_barrier", "stop_gradient")


def _arithmetic(kind: str, **attributes: int) -> Rule:
    def rule(g: Interpreter, step: Step, *args: Value) -> Value:
        dtype = INT if step.dtype == BOOL else step.dtype
        return g.op(kind, *(g.cast(x, dtype) for x in args), **attributes)

    return rule


def _comparison(kind: str) -> Rule:
    return lambda g, step, a, b: g.op(kind, g.numeric(a), g.numeric(b), dtype=BOOL)


def _logic(kind: str) -> Rule:
    return lambda g, step, *args: g.op(kind if step.dtype == BOOL else f"Bitwise{kind}", *args)


def _select(g: Interpreter, which: Value, *cases: Value) -> Value:
    """Chooses among `cases` for each element, as `lax.select_n` does."""
    chosen, *others = map(g.numeric, cases)
    for number, case in enumerate(others, 1):
        here = which if which.dtype == BOOL else g.op("Equal", which, number, dtype=BOOL)
        chosen = g.op("Where", here, case, chosen, dtype=graph_dtype(case.dtype))
    return chosen


def _convert(g: Interpreter, step: Step, x: Value) -> Value:
    """Rounds to a narrow type. The interpreter then casts back to the graph's wide type."""
    dtype = step.results[0].dtype
    return g.cast(x, dtype) if dtype.itemsize < 4 else x


def _round(g: Interpreter, step: Step, x: Value) -> Value:
    if step.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return g.op("Round", x)
    return g.call(lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x) + 0.5), x)


def _log1p(x: jax.Array) -> jax.Array:
    """Precise near zero: the quotient undoes the rounding of `1 + x`."""
    near = 1 + x
    return jnp.where((near == 1) | (x == np.inf), x, jnp.log(near) * (x / (near - 1)))


def _atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    acute = jnp.where(y == 0, 0, jnp.arctan(jnp.abs(y / x)))
    angle = jnp.where(x < 0, np.pi - acute, acute)
    return jnp.where(y < 0, -angle, angle)


# Reshaping, slicing and padding.

_FIRST, _LAST = np.iinfo(INT).min, np.iinfo(INT).max  # Past either end of any axis.


def _sliced(g: Interpreter, x: Value, cuts: Sequence[tuple[int, int, int, int]]) -> Value:
    """Each cut is a start, a stop, an axis and a stride."""
    return g.op("Slice", x, *np.array(cuts, INT).T) if cuts else x


def _slice(g: Interpreter, step: Step, x: Value) -> Value:
    starts, stops = step.params["start_indices"], step.params["limit_indices"]
    strides = step.params["strides"] or [1] * len(starts)
    axes = [axis for axis, size in enumerate(step.shape) if size != x.shape[axis]]
    return _sliced(g, x, [(starts[axis], stops[axis], axis, strides[axis]) for axis in axes])


def _reverse(g: Interpreter, step: Step, x: Value) -> Value:
    return _sliced(g, x, [(-1, _FIRST, axis, -1) for axis in step.params["dimensions"]])


def _reshape(g: Interpreter, step: Step, x: Value) -> Value:
    order = step.params["dimensions"]
    return g.reshape(x if order is None else g.transpose(x, order), step.shape)


def _broadcast(g: Interpreter, step: Step, x: Value) -> Value:
    return g.broadcast(x, step.shape, step.params["broadcast_dimensions"])


def _pad(g: Interpreter, step: Step, x: Value, fill: Value) -> Value:
    x, fill = g.numeric(x), g.numeric(fill)
    lows, highs, gaps = np.array(step.params["padding_config"], INT).T
    for axis in np.flatnonzero(gaps).tolist():
        x = _with_gaps(g, x, fill, axis, int(gaps[axis]))
    highs = highs - gaps
    x = g.op("Pad", x, np.maximum([*lows, *highs], 0), fill)
    cuts = [
        (max(-low, 0), high if high < 0 else _LAST, axis, 1)
        for axis, (low, high) in enumerate(zip(lows, highs, strict=True))
        if min(low, high) < 0
    ]
    return _sliced(g, x, cuts)


def _with_gaps(g: Interpreter, x: Value, fill: Value, axis: int, gap: int) -> Value:
    """Puts `gap` times `fill` after every value along `axis`."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    column = g.reshape(x, (*before, size, 1, *after))
    padded = g.op("Pad", column, [0, gap], fill, [axis + 1])
    return g.reshape(padded, (*before, size * (1 + gap), *after))


def _stack(g: Interpreter, step: Step, *parts: Value) -> Value:
    axis = int(step.params["axis"])
    shape = (*step.shape[:axis], 1, *step.shape[axis + 1 :])
    return g.op("Concat", *(g.reshape(part, shape) for part in parts), axis=axis)


def _split(g: Interpreter, step: Step, x: Value, sizes: Shape = ()) -> list[Any]:
    sizes, axis = sizes or step.params["sizes"], int(step.params["axis"])
    return g.ops("Split", [x, g.sizes(sizes)], [step.dtype] * len(sizes), axis=axis)


def _unstack(g: Interpreter, step: Step, x: Value) -> list[Value]:
    return [g.reshape(part, step.shape) for part in _split(g, step, x, (1,) * len(step.results))]


def _size(g: Interpreter, size: Any) -> Value:
    return g.reshape(g.sizes((size,)), ())


def _iota(g: Interpreter, step: Step) -> Value:
    axis = step.params["dimension"]
    size = step.shape[axis]
    if batch_dependent(step.shape)[axis]:
        counted: Value = g.op("Range", 0, _size(g, size), 1, dtype=INT, shape=(size,))
    else:
        counted = np.arange(size)
    return g.broadcast(counted, step.shape, [axis])


# Reductions, pooling and sorting.

_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _reduction(kind: str) -> Rule:
    def rule(g: Interpreter, step: Step, x: Value) -> Value:
        axes = step.params["axes"]
        if all(x.shape[axis] == 1 for axis in axes):  # onnxruntime is slow to reduce such an axis.
            return g.reshape(x, step.shape)
        return g.op(kind, g.numeric(x), axes, keepdims=0)

    return rule


def _arg_extreme(kind: str) -> Rule:
    def rule(g: Interpreter, step: Step, x: Value) -> Value:
        x = x if x.dtype == FLOAT else g.cast(x, np.dtype(np.int32))  # Not all runtimes take int64.
        return g.op(kind, x, dtype=INT, axis=int(step.params["axes"][0]), keepdims=0)

    return rule


def _cumsum(g: Interpreter, step: Step, x: Value) -> Value:
    return g.op("CumSum", x, step.params["axis"], reverse=int(step.params["reverse"]))


def _cumulative(combine: Callable) -> Rule:
    def rule(g: Interpreter, step: Step, x: Value) -> Value:
        reverse, axis = step.params["reverse"], step.params["axis"]
        return g.call(lambda x: jax.lax.associative_scan(combine, x, reverse, axis), x)

    return rule


def _pooling(kind: str, neutral: float) -> Rule:
    """Gathers and reduces the windows of one axis after another."""

    def rule(g: Interpreter, step: Step, x: Value) -> Value:
        params, x = step.params, g.numeric(x)
        pairs = zip(params["padding"], params["base_dilation"], strict=True)
        edges = [(low, high, spacing - 1) for (low, high), spacing in pairs]
        if np.any(edges):
            fill = neutral if x.dtype == FLOAT else int(np.clip(neutral, -(2**31), 2**31 - 1))
            x = g.call(lambda x: jax.lax.pad(x, fill, edges), x)
        windows = params["window_dimensions"], params["window_strides"], params["window_dilation"]
        for axis, (width, stride, spacing) in enumerate(zip(*windows, strict=True)):
            if width > 1 or stride > 1:
                indices = stride * np.arange(step.shape[axis])[:, None] + spacing * np.arange(width)
                x = g.op(kind, g.op("Gather", x, indices, axis=axis), [axis + 1], keepdims=0)
        return x

    return rule


def _ranked(g: Interpreter, x: Value, count: int, axis: int, largest: bool) -> list:
    """Returns values and their indices. Ties keep their order, as in JAX."""
    x = g.numeric(x)
    return g.ops("TopK", [x, [count]], [graph_dtype(x.dtype), INT], axis=axis, largest=int(largest))


def _top_k(g: Interpreter, step: Step, x: Value) -> list:
    return _ranked(g, x, step.params["k"], int(step.params.get("axis", -1)), largest=True)


def _sort(g: Interpreter, step: Step, *columns: Value) -> tuple:
    """A stable sort by each key, from the last to the first."""
    axis = int(step.params["dimension"])
    for key in reversed(range(step.params["num_keys"])):
        _, order = _ranked(g, columns[key], step.shape[axis], axis, largest=False)
        columns = tuple(g.op("GatherElements", x, order, axis=axis) for x in columns)
    return columns


# Matrix products and convolutions.


def _dot(g: Interpreter, step: Step, left: Value, right: Value) -> Value:
    (left_summed, right_summed), (left_shared, right_shared) = step.params["dimension_numbers"]
    rows = _other_axes(left, *left_shared, *left_summed)
    columns = _other_axes(right, *right_shared, *right_summed)
    matrices = (
        _as_matrix(g, left, left_shared, rows, left_summed),
        _as_matrix(g, right, right_shared, right_summed, columns),
    )
    dtype = FLOAT if step.dtype == FLOAT else INT
    return g.reshape(g.op("MatMul", *(g.cast(x, dtype) for x in matrices)), step.shape)


def _other_axes(x: Value, *axes: int) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _as_matrix(
    g: Interpreter, x: Value, shared: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> Value:
    """Merges those axes into `[shared, rows, columns]`, or `[rows, columns]` if none is shared."""
    groups = [shared, rows, columns] if shared else [rows, columns]
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return g.reshape(g.transpose(x, [*shared, *rows, *columns]), shape)


def _convolve(g: Interpreter, step: Step, x: Value, kernel: Value) -> Value:
    params = step.params
    if params["batch_group_count"] != 1 or any(batch_dependent(kernel.shape)):
        raise UnsupportedError("`conv_general_dilated` with a kernel for each example")
    x_order, kernel_order, result_order = params["dimension_numbers"]  # Each puts channels second.
    x, edges = g.transpose(x, x_order), np.array(params["padding"])
    if edges.min() < 0 or max(params["lhs_dilation"]) > 1:
        pairs = zip(params["padding"], params["lhs_dilation"], strict=True)
        padding = [(0, 0, 0)] * 2 + [(low, high, spacing - 1) for (low, high), spacing in pairs]
        x, edges = g.call(lambda x: jax.lax.pad(x, 0.0, padding), x), 0 * edges
    result = g.op(
        "Conv",
        x,
        g.transpose(kernel, kernel_order),
        shape=tuple(step.shape[axis] for axis in result_order),
        pads=edges.T.ravel().tolist(),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return g.transpose(result, np.argsort(result_order).tolist())


# Loops and branches.


def _scan(g: Interpreter, step: Step, *args: Value) -> list[Value]:
    """Recognises scanned inputs by their extra axis, as JAX's releases count them differently."""
    program, backwards = step.params["jaxpr"], int(step.params["reverse"])
    carries = _count_equal_ranks(step.results, program.out_avals)
    whole = _count_equal_ranks(args, program.in_avals)
    fixed, start = args[: whole - carries], args[whole - carries : whole]
    # ONNX takes the number of steps from a sequence, so there must be one.
    sequences = args[whole:] or (np.zeros(step.params["length"], INT),)
    used = [True] * carries + step.used[carries:]
    body = g.body(
        [*start, *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in sequences)],
        lambda *looped: g.evaluate(program, [*fixed, *looped][: len(args)], used),
    )
    directions = {"scan_input_directions": [backwards] * len(sequences)}
    if stacked := sum(used[carries:]):
        directions["scan_output_directions"] = [backwards] * stacked
    dtypes = [graph_dtype(result.dtype) for result in compress(step.results, used)]
    inputs = [*start, *sequences]
    results = g.ops("Scan", inputs, dtypes, body=body, num_scan_inputs=len(sequences), **directions)
    return _fill_unused(results, used)


def _count_equal_ranks(outer: Sequence, inner: Sequence) -> int:
    return sum(len(a.shape) == len(b.shape) for a, b in zip(outer, inner, strict=True))


def _fill_unused(results: Sequence[Value], used: Sequence[bool]) -> list[Value]:
    """Puts None in the place of each unused result."""
    rest = iter(results)
    return [next(rest) if is_used else None for is_used in used]


def _while(g: Interpreter, step: Step, *args: Value) -> list[Value]:
    """Runs until every example is done, and freezes those that finish earlier."""
    first = step.params["cond_nconsts"]
    second = first + step.params["body_nconsts"]
    for_test, for_body, start = args[:first], args[first:second], args[second:]

    def tested(carry: Sequence[Value]) -> list[Value]:
        """Returns whether any example continues, which examples do, and the carry."""
        (active,) = g.evaluate(step.params["cond_jaxpr"], [*for_test, *carry], [True])
        return [g.call(jnp.any, active), active, *carry]

    def advance(_count: Value, _any: Value, active: Value, *carry: Value) -> list[Value]:
        new = g.evaluate(step.params["body_jaxpr"], [*for_body, *carry], [True] * len(carry))
        return tested(
            [g.call(_keep_finished, active, *pair) for pair in zip(new, carry, strict=True)]
        )

    inputs = [np.array(np.iinfo(INT).max), *tested(start)]
    dtypes = [graph_dtype(x.dtype) for x in inputs[2:]]
    return g.ops("Loop", inputs, dtypes, body=g.body(inputs, advance))[1:]


def _keep_finished(active: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(active, range(active.ndim, new.ndim)), new, old)


def _cond(g: Interpreter, step: Step, which: Value, *args: Value) -> list[Value]:
    """Computes every branch, as `vmap` does when the choice differs between examples."""
    branches = [g.evaluate(branch, args, step.used) for branch in step.params["branches"]]
    return _fill_unused(
        [_select(g, which, *cases) for cases in zip(*branches, strict=True)], step.used
    )


RULES: dict[str, Rule] = {
    **{name: _arithmetic(name.capitalize()) for name in _SAME_NAME},
    **{name: _comparison(kind) for name, kind in _COMPARISONS.items()},
    **{name: _logic(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(_NO_CHANGE, lambda g, step, *args: args),
    "add_any": _arithmetic("Add"),
    "atan2": in_jax(_atan2),
    "cbrt": in_jax(lambda x: jnp.sign(x) * jnp.abs(x) ** (1 / 3)),
    "clamp": in_jax(lambda low, x, high: jax.lax.min(jax.lax.max(x, low), high)),
    "convert_element_type": _convert,
    "erfc": in_jax(lambda x: 1 - jax.lax.erf(x)),
    "exp2": in_jax(lambda x: 2.0**x),
    "expm1": in_jax(lambda x: jnp.tanh(x / 2) * (jnp.exp(x) + 1)),
    "integer_pow": lambda g, step, x: g.op("Pow", x, np.array(step.params["y"], step.dtype)),
    "is_finite": in_jax(lambda x: jnp.abs(x) < np.inf),
    "log1p": in_jax(_log1p),
    "log2": in_jax(lambda x: jnp.log(x) / np.log(2)),
    "logistic": in_jax(lambda x: 1 / (1 + jnp.exp(-x))),  # onnxruntime's Sigmoid has coarse tails.
    "ne": in_jax(lambda a, b: ~jax.lax.eq(a, b)),
    "rem": _arithmetic("Mod", fmod=1),
    "round": _round,
    "rsqrt": lambda g, step, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "select_n": lambda g, step, *args: _select(g, *args),
    "square": lambda g, step, x: g.op("Mul", x, x),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, step, *xs: g.op("Concat", *xs, axis=int(step.params["dimension"])),
    "dim_as_value": lambda g, step: _size(g, step.params["dim"]),
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda g, step, x: g.reshape(x, step.shape),
    "stack": _stack,
    "tile": lambda g, step, x: g.op("Tile", x, g.sizes(step.params["reps"])),
    "transpose": lambda g, step, x: g.transpose(x, step.params["permutation"]),
    "unstack": _unstack,
    **{f"reduce_{name}": _reduction(f"Reduce{kind}") for name, kind in _REDUCTIONS.items()},
    "argmax": _arg_extreme("ArgMax"),
    "argmin": _arg_extreme("ArgMin"),
    "cummax": _cumulative(jnp.maximum),
    "cummin": _cumulative(jnp.minimum),
    "cumprod": _cumulative(jnp.multiply),
    "cumsum": _cumsum,
    "reduce_window_max": _pooling("ReduceMax", -np.inf),
    "reduce_window_min": _pooling("ReduceMin", np.inf),
    "reduce_window_sum": _pooling("ReduceSum", 0.0),
    "sort": _sort,
    "top_k": _top_k,
    "conv_general_dilated": _convolve,
    "dot_general": _dot,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
    **indexing.RULES,
}
