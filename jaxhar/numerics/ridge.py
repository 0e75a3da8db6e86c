"""A ridge classifier whose penalty and confidence are chosen by cross-validation.

It minimises `|X W + b - Y|² + penalty |W|²` for one-hot `Y`. Features arrive a block of rows at a
time. The blocks that cross-validation needs are kept, the others go through `add_block`, and
`solve` does the rest. Both are pure functions for one member, which the engine compiles and maps
over a population. Trace them under `jax.enable_x64`: a float32 Cholesky factorisation returns NaN
at penalties of 1e-4 and less.

The shapes decide the form, and each form computes its Gram matrix once:

| shapes | cross-validation | final fit |
|---|---|---|
| few features | a Gram matrix `X'X` for each fold | their sum |
| more features than examples | a part of the kernel `X X'` | the whole kernel |
| many of both | the kernel of a sample of rows | `X'X`, summed over blocks |
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Above this many features, factorising `X'X` for every fold and penalty takes too long.
_FEW_FEATURES = 2048
# Cross-validation takes a sample of rows beyond these limits. The loss is a sum over examples, so
# the best penalty hardly depends on their number.
_MAX_KEPT_VALUES = 2**26  # With few features, where memory is the limit.
_MAX_KERNEL_ROWS = {"plain": 2048, "blocks": 4096}  # With a kernel, whose cost grows as the cube.
_MAX_TILES, _MIN_TILE_SIZE = 8, 256  # Along one side of a symmetric product.
_MIN_DEVIATION = 0.01  # Of a block's mean, so a feature that hardly varies is not magnified.
_CONSTANT = 1e-5  # A feature of order 1 that varies by less holds only rounding error.
_INVERSE_TEMPERATURES = np.geomspace(0.25, 64, 33).astype(np.float32)

Tiles = list[list[jax.Array]]  # The lower triangle of a symmetric matrix, row by row.


@dataclass(frozen=True)
class Ridge:
    """The shape of a problem, which all members of a population share.

    With `feature_blocks`, the size and weight of each block of features, the features are first
    standardised and then scaled so that each block's variances sum to its share of the weights.
    Examples then have a mean squared norm of 1, so the same penalties suit any data set.
    """

    examples: int  # The most that any member has.
    features: int
    classes: int
    feature_blocks: tuple[tuple[int, float], ...] = ()

    @property
    def dual(self) -> bool:
        """Whether the final fit solves for a coefficient per example instead of per feature."""
        return self.features > self.examples

    @property
    def gram_per_fold(self) -> bool:
        """Whether cross-validation uses `X'X` instead of the kernel."""
        return not self.dual and self.features <= _FEW_FEATURES

    @property
    def sample_size(self) -> int:
        """About the most rows that cross-validation uses."""
        if self.features <= _FEW_FEATURES:
            return _MAX_KEPT_VALUES // self.features
        return _MAX_KERNEL_ROWS["blocks" if self.feature_blocks else "plain"]

    @property
    def sums_blocks(self) -> bool:
        """Whether some rows must go through `add_block`."""
        return self.examples > self.sample_size if self.gram_per_fold else not self.dual

    @property
    def product_dtype(self) -> Any:
        """Float32 sums are exact enough for scaled features, whose penalties are large."""
        return np.float32 if self.feature_blocks else np.float64

    @property
    def memory_bytes(self) -> int:
        """An estimate of the most device memory that one member's solve takes."""
        sample = min(self.examples, self.sample_size)
        kept, side = (self.examples,) * 2 if self.dual else (sample, self.features)
        width = np.dtype(self.product_dtype).itemsize
        matrices = 16 if self.gram_per_fold else 3
        selection = 0 if self.gram_per_fold else 3 * sample**2
        return (4 + width) * kept * self.features + 8 * (matrices * side**2 + selection)


class Folds(NamedTuple):
    """How one member's first rows, which are the sample, are cross-validated."""

    held_out: Any  # [sample]: the fold in which a row is held out, or -1 for none.
    # [groups, most rows], padded with `sample`. For a kernel, each fold's training rows. Otherwise
    # each fold's own rows, and then any that are never held out.
    rows: Any


class Block(NamedTuple):
    """Some rows of one member's training data."""

    features: jax.Array  # [rows, features]
    labels: jax.Array  # [rows]
    real: jax.Array  # [rows], false for padding.
    weights: Any = None  # [rows], the factor on each row's squared error. None if all are 1.


class Readout(NamedTuple):
    """The fitted classifier, whose logits are `x @ kernel + bias`."""

    kernel: Any  # [features, classes]
    bias: Any  # [classes]
    chosen: Any  # The index of the chosen penalty.
    accuracies: Any  # [penalties], out of fold.
    confusion: Any  # [classes, classes], out of fold at the chosen penalty.
    finite_features: Any


def arrange_rows(ridge: Ridge, folds: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[Folds]]:
    """Orders each member's rows so that the sample for cross-validation comes first.

    Args:
        ridge: The shape of the problem.
        folds: For each member, the fold of each training row. Rows of fold -1 are never held out.

    Returns:
        For each member, a permutation of its rows and its `Folds`, padded to one shape.
    """
    orders, samples = [], []
    for member_folds in folds:
        order, count = _sample_first(member_folds, ridge.sample_size)
        names = np.unique(member_folds[member_folds >= 0])
        sample = member_folds[order[:count]]
        orders.append(order)
        samples.append(np.where(sample < 0, -1, np.searchsorted(names, sample)))
    groups = [*range(1 + max(sample.max() for sample in samples))]
    if ridge.gram_per_fold:
        groups += [-1] * any((sample < 0).any() for sample in samples)
    belongs = np.equal if ridge.gram_per_fold else np.not_equal
    tables = [[np.flatnonzero(belongs(sample, group)) for group in groups] for sample in samples]
    # Rounding up lets problems of nearly the same size share a compiled program.
    length = -(-max(map(len, samples)) // 8) * 8
    width = -(-max(len(rows) for table in tables for rows in table) // 32) * 32

    def padded(values: np.ndarray, size: int, filler: int) -> np.ndarray:
        return np.pad(values, (0, size - len(values)), constant_values=filler).astype(np.int32)

    return orders, [
        Folds(padded(sample, length, -1), np.stack([padded(rows, width, length) for rows in table]))
        for sample, table in zip(samples, tables, strict=True)
    ]


def _sample_first(folds: np.ndarray, sample_size: int) -> tuple[np.ndarray, int]:
    """Returns the order and the size of the sample, in which every fold has a row."""
    if len(folds) <= sample_size:
        return np.arange(len(folds)), len(folds)
    shuffled = np.random.default_rng(0).permutation(len(folds))
    sampled = np.arange(len(folds)) < sample_size
    sampled |= np.isin(shuffled, np.unique(folds, return_index=True)[1])
    return shuffled[np.argsort(~sampled, kind="stable")], int(sampled.sum())


def add_block(ridge: Ridge, first: Block, block: Block, skip: Any, gram: Tiles | None) -> Tiles:
    """Adds the Gram matrix of a block, but for its first `skip` rows, to the sum so far.

    `first` is the member's first block, from which all blocks take the same rough mean.
    """
    real = block.real & (jnp.arange(len(block.real)) >= skip)
    tiles = _gram_tiles(ridge, first, block._replace(real=real))
    return tiles if gram is None else jax.tree.map(jnp.add, gram, tiles)


def solve(
    ridge: Ridge, kept: Sequence[Block], gram: Tiles | None, folds: Folds, penalties: jax.Array
) -> Readout:
    """Chooses a penalty by cross-validation, fits on all rows, and calibrates the logits.

    Args:
        ridge: The shape of the problem.
        kept: The blocks that hold the sample, or all blocks if the form is dual.
        gram: The result of `add_block` for all rows, or with `gram_per_fold` for those outside the
            sample. None unless `sums_blocks`.
        folds: From `arrange_rows`.
        penalties: `[penalties]`, in float64.
    """
    sample = _first_rows(kept, len(folds.held_out))
    if ridge.dual:
        scores, fit, finite = _dual_form(ridge, kept, sample, folds, penalties)
    else:
        scores, fit, finite = _primal_form(ridge, kept[0], sample, gram, folds, penalties)
    scores, tested = scores.astype(jnp.float32), (folds.held_out >= 0).astype(jnp.float32)
    hits = scores.argmax(axis=-1) == sample.labels
    solved = jnp.isfinite(scores).all(axis=(1, 2))
    accuracies = jnp.where(solved, jnp.sum(hits * tested, axis=-1, dtype=float), 0)
    accuracies /= tested.sum(dtype=float)
    if sample.weights is not None:  # The choice of the penalty goes by the weights too.
        tested *= sample.weights
    if ridge.feature_blocks:  # The Brier score is steadier than a count of errors.
        costs = jax.vmap(lambda each: _brier_score(each, sample.labels, tested))(scores)
    else:
        costs = -accuracies if sample.weights is None else -jnp.sum(hits * tested, -1, dtype=float)
    costs = jnp.where(solved, costs, jnp.inf)
    chosen = jnp.where(costs == costs.min(), penalties, -jnp.inf).argmax()  # The largest of ties.
    scale = inverse_temperature(scores[chosen], sample.labels, tested)
    weights, intercept = fit(penalties[chosen])
    confusion = jnp.zeros((ridge.classes,) * 2, jnp.int32)
    confusion = confusion.at[sample.labels, scores[chosen].argmax(axis=-1)].add(tested > 0)
    kernel, bias = (scale * weights).astype(jnp.float32), (scale * intercept).astype(jnp.float32)
    return Readout(kernel, bias, chosen, accuracies, confusion, finite)


def inverse_temperature(scores: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns the factor on `scores [rows, classes]` whose softmax best fits the weighted labels.

    As in Platt scaling, the targets stop short of certainty, so that the factor stays finite.
    """
    smoothing = 1 / (weights.sum() + 2)
    scores = scores - scores.max(axis=-1, keepdims=True)
    true_scores = jnp.take_along_axis(scores, labels[:, None], axis=-1)[:, 0]
    target = jnp.sum(weights * ((1 - smoothing) * true_scores + smoothing * scores.mean(axis=-1)))
    grid = jnp.asarray(_INVERSE_TEMPERATURES)
    log_sums = jnp.log(jnp.exp(grid[:, None, None] * scores.T).sum(axis=1))
    return grid[jnp.argmin((log_sums * weights).sum(axis=-1) - grid * target)]


def _brier_score(scores: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
    probabilities = jax.nn.softmax(inverse_temperature(scores, labels, weights) * scores)
    errors = probabilities - jax.nn.one_hot(labels, scores.shape[-1], dtype=scores.dtype)
    return jnp.sum(weights[:, None] * jnp.square(errors))


# Each form returns the held-out scores `[penalties, sample, classes]`, a function from a penalty
# to the final weights and intercept, and whether the features were finite.


def _primal_form(
    ridge: Ridge, first: Block, sample: Block, rest: Tiles | None, folds: Folds, penalties: Any
) -> tuple[jax.Array, Any, jax.Array]:
    size, shift = ridge.features, _shift(first)
    gram: Any = 0 if rest is None else _assemble(rest)
    if ridge.gram_per_fold:

        def gram_of(rows: jax.Array) -> jax.Array:
            block = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="fill", fill_value=0), sample)
            return _assemble(_gram_tiles(ridge, first, block)).astype(float)

        fold_grams = jax.lax.map(gram_of, folds.rows)
        gram += (sample_gram := fold_grams.sum(axis=0))
    count = gram[-1, -1].astype(float)
    offset = gram[-1, :size] / count
    variance = jnp.diagonal(gram)[:size] / count - jnp.square(offset)
    gains = _feature_gains(ridge, variance)

    def fit_on(gram: jax.Array, penalties: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns weights `[penalties, features, classes]`, and intercepts for shifted features."""
        total = gram[-1, -1].astype(float)
        mean = gram[-1, :-1] / total
        centred = gram[:size, :-1] - total * jnp.outer(mean[:size], mean)
        matrix, right = centred[:, :size] * jnp.outer(gains, gains), centred[:, size:]
        weights = gains[:, None] * _shifted_solves(matrix, gains[:, None] * right, penalties)
        return weights, mean[size:] - mean[:size] @ weights

    def fit(penalty: jax.Array) -> tuple[jax.Array, jax.Array]:
        (weights,), (intercept,) = fit_on(gram, penalty[None])
        return weights, intercept - shift @ weights

    def held_out_scores(group: tuple[jax.Array, jax.Array]) -> jax.Array:
        fold_gram, rows = group
        weights, intercepts = fit_on(sample_gram - fold_gram, penalties)
        x = sample.features.at[rows].get(mode="clip").astype(float) - shift
        return jnp.einsum("nf,pfc->npc", x, weights) + intercepts

    if ridge.gram_per_fold:
        by_fold = jax.lax.map(held_out_scores, (fold_grams, folds.rows))
        scores = jnp.zeros((len(folds.held_out), *by_fold.shape[2:]))
        scores = scores.at[folds.rows].set(by_fold, mode="drop")
        scores = jnp.where(folds.held_out[:, None, None] >= 0, scores, 0).swapaxes(0, 1)
    else:
        rows = _standardise(ridge, sample, shift + offset, gains)
        kernel = _assemble(_tile_products(_tiles_of(rows, axis=0), axis=1))
        scores = _kernel_scores(ridge, kernel, sample, folds, penalties)
    return scores, fit, jnp.isfinite(variance).all()


def _dual_form(
    ridge: Ridge, blocks: Sequence[Block], sample: Block, folds: Folds, penalties: jax.Array
) -> tuple[jax.Array, Any, jax.Array]:
    everyone = jax.tree.map(lambda *parts: jnp.concatenate(parts), *map(_without_features, blocks))
    shift = _shift(blocks[0])

    def moment(power: int) -> jax.Array:
        parts = (_weigh(b, (b.features - shift) ** power) for b in blocks)
        total = _weigh(everyone, everyone.real[:, None]).sum()
        return sum(part.sum(axis=0).astype(float) for part in parts) / total

    offset = moment(1)
    variance = moment(2) - jnp.square(offset)
    mean, gains = shift + offset, _feature_gains(ridge, variance)
    rows = [_standardise(ridge, block, mean, gains) for block in blocks]
    step = -(-len(rows) // _MAX_TILES)
    rows = [jnp.concatenate(rows[start : start + step]) for start in range(0, len(rows), step)]
    kernel = _assemble(_tile_products(rows, axis=1))

    def fit(penalty: jax.Array) -> tuple[jax.Array, jax.Array]:
        (duals,), (intercept,) = _kernel_fit(ridge, kernel, everyone, penalty[None])
        edges = np.cumsum([len(part) for part in rows])[:-1]
        parts = zip(jnp.split(duals.astype(kernel.dtype), edges), rows, strict=True)
        weights = gains[:, None] * sum(jnp.dot(d.T, x, precision="highest") for d, x in parts).T  # type: ignore[union-attr]
        return weights, intercept - mean @ weights

    size = len(folds.held_out)
    scores = _kernel_scores(ridge, kernel[:size, :size], sample, folds, penalties)
    return scores, fit, jnp.isfinite(variance).all()


def _kernel_scores(
    ridge: Ridge, kernel: jax.Array, sample: Block, folds: Folds, penalties: jax.Array
) -> jax.Array:
    """Returns what a fit without each row's fold predicts for it, `[penalties, rows, classes]`."""

    def add_fold(scores: jax.Array, fold: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        number, rows = fold
        columns = kernel.at[rows].get(mode="clip")
        block = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), _without_features(sample))
        part, block = columns.at[:, rows].get(mode="clip"), block._replace(real=rows < len(kernel))
        duals, intercepts = _kernel_fit(ridge, part, block, penalties)
        predicted = jnp.einsum("tn,ptc->pnc", columns.astype(float), duals) + intercepts[:, None]
        return jnp.where((folds.held_out == number)[:, None], predicted, scores), None

    start = jnp.zeros((len(penalties), len(kernel), ridge.classes))
    return jax.lax.scan(add_fold, start, (jnp.arange(len(folds.rows)), folds.rows))[0]


def _kernel_fit(
    ridge: Ridge, kernel: jax.Array, rows: Block, penalties: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns dual coefficients `[penalties, rows, classes]` and intercepts for the real rows.

    With `M = K + penalty I`, the intercept is `b = 1'M⁻¹Y / 1'M⁻¹1` and the coefficients are
    `M⁻¹(Y - b)`. They sum to zero, so adding 1 to `K` changes nothing, and it keeps the kernel of
    centred features from being singular. With weights, a row's penalty is divided by its weight.
    """
    matrix = jnp.where(rows.real[:, None] & rows.real, kernel.astype(float) + 1, 0)
    if rows.weights is not None:
        roots = jnp.sqrt(rows.weights.astype(float))
        matrix *= jnp.outer(roots, roots)
    right = _weigh(rows, _targets(ridge, rows.labels, float), 0.5)
    solved = _shifted_solves(matrix, right, penalties)
    if rows.weights is not None:
        solved = _weigh(rows, solved, 0.5)
    by_targets, by_ones = solved[..., :-1], solved[..., -1:]
    intercepts = by_targets.sum(axis=1) / by_ones.sum(axis=1)
    return by_targets - by_ones * intercepts[:, None], intercepts


def _shifted_solves(matrix: jax.Array, right: jax.Array, penalties: jax.Array) -> jax.Array:
    """Returns `(matrix + penalty I)⁻¹ right` for each penalty, or NaN where that is singular.

    The penalties take turns. One factorisation fills a GPU, and on a CPU two batched LAPACK calls
    can deadlock, since each waits on XLA's own thread pool.
    """

    def solve_one(penalty: jax.Array) -> jax.Array:
        shifted = jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + penalty, matrix)
        # LAPACK stores columns first, so the transpose spares it a copy.
        factor = jax.lax.linalg.cholesky(shifted.T, symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((factor, True), right)

    if len(penalties) == 1:  # Outside a loop, XLA need not keep `matrix` beside its factor.
        return solve_one(penalties[0])[None]
    return jax.lax.map(solve_one, penalties)


def _feature_gains(ridge: Ridge, variance: jax.Array) -> jax.Array:
    """Returns a factor for each feature. Constant features get 0, and their blocks no weight."""
    if not ridge.feature_blocks:
        return jnp.ones_like(variance)
    sizes, weights = map(np.array, zip(*ridge.feature_blocks, strict=True))
    in_block = jnp.repeat(jnp.eye(len(sizes)), sizes, axis=0, total_repeat_length=sizes.sum())
    deviation = jnp.sqrt(jnp.maximum(variance, 0))
    floor = in_block @ (_MIN_DEVIATION * (deviation @ in_block) / sizes)
    gains = jnp.where(deviation > _CONSTANT, 1 / jnp.maximum(deviation, floor), 0)
    totals = jnp.square(gains * deviation) @ in_block
    shares = weights * (totals > 0)
    scales = jnp.where(totals > 0, jnp.sqrt(shares / shares.sum() / totals), 0)
    return gains * (in_block @ scales)


def _shift(first: Block) -> jax.Array:
    """A rough mean. Subtracting it keeps sums of squares from cancelling far from zero."""
    return first.features.mean(axis=0)


def _standardise(ridge: Ridge, block: Block, mean: jax.Array, gains: jax.Array) -> jax.Array:
    x, mean, gains = (part.astype(ridge.product_dtype) for part in (block.features, mean, gains))
    return jnp.where(block.real[:, None], (x - mean) * gains, 0)


def _targets(ridge: Ridge, labels: jax.Array, dtype: Any) -> jax.Array:
    """Returns `[Y, 1]`, of shape `[rows, classes + 1]`."""
    one_hot = jax.nn.one_hot(labels, ridge.classes, dtype=dtype)
    return jnp.pad(one_hot, ((0, 0), (0, 1)), constant_values=1)


def _weigh(block: Block, values: jax.Array, power: float = 1) -> jax.Array:
    """Multiplies `values [..., rows, columns]` by the weights to a power, and padding by 0."""
    if block.weights is not None:
        values = values * block.weights[:, None].astype(jnp.result_type(values, "float32")) ** power
    return jnp.where(block.real[:, None], values, 0)


def _without_features(block: Block) -> Block:
    return block._replace(features=None)  # type: ignore[arg-type]


def _first_rows(blocks: Sequence[Block], count: int) -> Block:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:count], *blocks)


def _gram_tiles(ridge: Ridge, first: Block, block: Block) -> Tiles:
    """Returns `Z'Z` for `Z = [X - shift, Y, 1]`, which holds every sum that a fit needs."""
    x = block.features.astype(ridge.product_dtype) - _shift(first)
    parts = [*_tiles_of(x, axis=1), _targets(ridge, block.labels, x.dtype)]
    return _tile_products([_weigh(block, part, 0.5).T for part in parts], axis=1)


def _tiles_of(x: jax.Array, axis: int) -> list[jax.Array]:
    count = min(_MAX_TILES, max(1, x.shape[axis] // _MIN_TILE_SIZE))
    edges = np.linspace(0, x.shape[axis], count + 1).astype(int)
    return [jax.lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in pairwise(edges)]


def _tile_products(parts: Sequence[jax.Array], axis: int) -> Tiles:
    """XLA has no symmetric product, so computing only these tiles saves nearly half the work."""
    return [
        [jnp.tensordot(row, column, (axis, axis), precision="highest") for column in parts[: i + 1]]
        for i, row in enumerate(parts)
    ]


def _assemble(tiles: Tiles) -> jax.Array:
    count = len(tiles)
    return jnp.block(
        [[tiles[i][j] if j <= i else tiles[j][i].T for j in range(count)] for i in range(count)]
    )
