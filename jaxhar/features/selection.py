"""Forward feature selection by a ridge classifier's accuracy out of fold.

A feature is a block of columns, one a frame. What the chosen features explain is swept out of
the others (block Gaussian elimination), so a candidate costs one small solve a fold, and all
candidates are scored in one batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

FOLDS = 5


class Ranking(NamedTuple):
    order: jax.Array  # [features], as they were added.
    accuracies: jax.Array  # [features], after each addition.

    @property
    def kept(self) -> jax.Array:
        """The most features that reach the best accuracy."""
        return len(self.order) - jnp.argmax(self.accuracies[::-1])

    @property
    def mask(self) -> jax.Array:
        return jnp.argsort(self.order) < self.kept


class _Residuals(NamedTuple):
    """What the features chosen so far leave unexplained."""

    gram: jax.Array  # [folds, features, frames, features, frames], fit_weights the fold.
    cross: jax.Array  # [folds, features, frames, classes]
    x: jax.Array  # [examples, features, frames], each under the fit that leaves it out.
    scores: jax.Array  # [examples, classes], out of fold.
    selected: jax.Array  # [features]


def assign_folds(groups: jax.Array, weights: jax.Array) -> jax.Array:
    """Deals the real examples' groups to the folds in turn; or the examples, of a single group."""
    real = weights > 0
    groups = jnp.where(real, groups, groups.max() + 1)
    ranks = jnp.unique(groups, return_inverse=True, size=len(groups))[1]
    return jnp.where((real & (ranks > 0)).any(), ranks, jnp.cumsum(real)) % FOLDS


def forward_selection(
    x: jax.Array, targets: jax.Array, weights: jax.Array, folds: jax.Array, penalty: float
) -> Ranking:
    """Orders the features of `x [examples, frames, features]`, for one-hot `targets`.

    `penalty` is per example. Of equally accurate candidates, the least squared error wins.
    """
    held_out = jax.nn.one_hot(folds, FOLDS)

    def add(residuals: _Residuals, _: None) -> tuple[_Residuals, tuple]:
        blocks = jnp.einsum("kfsft->kfst", residuals.gram)
        blocks = jnp.where(residuals.selected[:, None, None], jnp.eye(x.shape[1]), blocks)
        inverses = _inverse(blocks)
        scores = residuals.scores + jnp.einsum(
            "nk,nft,kftc->fnc", held_out, residuals.x, inverses @ residuals.cross
        )
        hits = (scores.argmax(axis=-1) == targets.argmax(axis=-1)) @ weights
        hits = jnp.where(residuals.selected, -1, hits)
        errors = jnp.square(scores - targets).sum(axis=-1) @ weights
        best = jnp.where(hits == hits.max(), errors, jnp.inf).argmin()
        swept = _eliminate_feature(residuals, best, inverses[:, best], held_out)._replace(
            scores=scores[best]
        )
        return swept, (best, hits[best] / weights.sum())

    with jax.default_matmul_precision("highest"):
        start = _initial_residuals(x.swapaxes(1, 2), targets, weights, held_out, penalty)
        return Ranking(*jax.lax.scan(add, start, length=x.shape[2])[1])


def _initial_residuals(
    x: jax.Array, targets: jax.Array, weights: jax.Array, held_out: jax.Array, penalty: float
) -> _Residuals:
    """With no feature chosen, each fold's fit is its intercept."""
    flat, fit_weights = x.reshape(len(x), -1), weights * (1 - held_out.T)
    counts = jnp.maximum(fit_weights.sum(axis=1, keepdims=True), 1)
    means, priors = fit_weights @ flat / counts, fit_weights @ targets / counts
    centred = flat - means[:, None]
    weighted = (centred * fit_weights[..., None]).mT
    gram = weighted @ centred + penalty * counts[..., None] * jnp.eye(flat.shape[1])
    return _Residuals(
        gram.reshape(FOLDS, *x.shape[1:], *x.shape[1:]),
        (weighted @ targets).reshape(FOLDS, *x.shape[1:], -1),
        (flat - held_out @ means).reshape(x.shape),
        held_out @ priors,
        jnp.zeros(x.shape[1], bool),
    )


def _inverse(blocks: jax.Array) -> jax.Array:
    """Gauss-Jordan on positive definite `[..., size, size]`.

    `jnp.linalg.inv` of a batch this large hangs when all of a CPU's devices call it at once.
    """
    size = blocks.shape[-1]

    def eliminate(pivot: jax.Array, both: jax.Array) -> jax.Array:
        row = both[..., pivot, :] / both[..., pivot, pivot, None]
        return (both - both[..., pivot, None] * row[..., None, :]).at[..., pivot, :].set(row)

    both = jnp.concatenate([blocks, jnp.broadcast_to(jnp.eye(size), blocks.shape)], axis=-1)
    return jax.lax.fori_loop(0, size, eliminate, both)[..., size:]


def _eliminate_feature(
    residuals: _Residuals, feature: jax.Array, inverse: jax.Array, held_out: jax.Array
) -> _Residuals:
    row = residuals.gram[:, feature]
    explained = jnp.einsum("kst,ktgu->ksgu", inverse, row)
    return residuals._replace(
        gram=residuals.gram - jnp.einsum("ksft,ksgu->kftgu", row, explained),
        cross=residuals.cross
        - jnp.einsum("ksft,ksc->kftc", explained, residuals.cross[:, feature]),
        x=residuals.x - jnp.einsum("nk,ns,ksft->nft", held_out, residuals.x[:, feature], explained),
        selected=residuals.selected.at[feature].set(True),
    )
