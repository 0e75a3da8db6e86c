"""Forward feature selection by a ridge classifier's cross-validated accuracy.

A feature is a block of columns, with one column for each frame. What the selected features explain
is removed from the others by block Gaussian elimination. So a candidate costs one small solve in
each fold, and all candidates are scored at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

FOLDS = 5


class Ranking(NamedTuple):
    """The result of forward selection."""

    order: jax.Array  # [features], the features' indices in the order in which they were added.
    accuracies: jax.Array  # [features], after each addition.

    @property
    def kept(self) -> jax.Array:
        """The largest number of features that reaches the best accuracy."""
        return len(self.order) - jnp.argmax(self.accuracies[::-1])

    @property
    def mask(self) -> jax.Array:
        """`[features]`, true for those that are kept."""
        return jnp.argsort(self.order) < self.kept


class _Residuals(NamedTuple):
    """What the features selected so far leave unexplained."""

    gram: jax.Array  # [folds, features, frames, features, frames], without the fold's examples.
    cross: jax.Array  # [folds, features, frames, classes]
    x: jax.Array  # [examples, features, frames], from the fit that holds the example out.
    scores: jax.Array  # [examples, classes], the held-out predictions.
    selected: jax.Array  # [features]


def assign_folds(groups: jax.Array, weights: jax.Array) -> jax.Array:
    """Assigns whole groups to the folds in turn, or single examples if there is only one group.

    Args:
        groups: `[examples]`, such as each example's person.
        weights: `[examples]`, zero for padding.

    Returns:
        Each example's fold, `[examples]`.
    """
    real = weights > 0
    groups = jnp.where(real, groups, groups.max() + 1)
    ranks = jnp.unique(groups, return_inverse=True, size=len(groups))[1]
    return jnp.where((real & (ranks > 0)).any(), ranks, jnp.cumsum(real)) % FOLDS


def forward_selection(
    x: jax.Array, targets: jax.Array, weights: jax.Array, folds: jax.Array, penalty: float
) -> Ranking:
    """Orders all features, each time adding the one that gives the best held-out accuracy.

    Of equally accurate candidates, the one with the least squared error is added.

    Args:
        x: `[examples, frames, features]`.
        targets: One-hot labels `[examples, classes]`.
        weights: `[examples]`, zero for padding.
        folds: `[examples]`, as from `assign_folds`.
        penalty: The ridge penalty per example.

    Returns:
        The order of the features, and the accuracy after each addition.
    """
    held_out = jax.nn.one_hot(folds, FOLDS)

    def add(residuals: _Residuals, no_input: None) -> tuple[_Residuals, tuple]:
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
        remaining = _eliminate_feature(residuals, best, inverses[:, best], held_out)._replace(
            scores=scores[best]
        )
        return remaining, (best, hits[best] / weights.sum())

    with jax.default_matmul_precision("highest"):
        start = _initial_residuals(x.swapaxes(1, 2), targets, weights, held_out, penalty)
        return Ranking(*jax.lax.scan(add, start, length=x.shape[2])[1])


def _initial_residuals(
    x: jax.Array, targets: jax.Array, weights: jax.Array, held_out: jax.Array, penalty: float
) -> _Residuals:
    """With no feature selected, each fold's classifier is only an intercept."""
    flat, train_weights = x.reshape(len(x), -1), weights * (1 - held_out.T)
    counts = jnp.maximum(train_weights.sum(axis=1, keepdims=True), 1)
    means, priors = train_weights @ flat / counts, train_weights @ targets / counts
    centred = flat - means[:, None]
    weighted = (centred * train_weights[..., None]).mT
    gram = weighted @ centred + penalty * counts[..., None] * jnp.eye(flat.shape[1])
    return _Residuals(
        gram.reshape(FOLDS, *x.shape[1:], *x.shape[1:]),
        (weighted @ targets).reshape(FOLDS, *x.shape[1:], -1),
        (flat - held_out @ means).reshape(x.shape),
        held_out @ priors,
        jnp.zeros(x.shape[1], bool),
    )


def _inverse(blocks: jax.Array) -> jax.Array:
    """Inverts positive definite matrices `[..., size, size]` by Gauss-Jordan elimination.

    On a batch this large, `jnp.linalg.inv` hangs if all of a CPU's devices call it at once.
    """
    size = blocks.shape[-1]

    def eliminate(pivot: jax.Array, augmented: jax.Array) -> jax.Array:
        row = augmented[..., pivot, :] / augmented[..., pivot, pivot, None]
        return (
            (augmented - augmented[..., pivot, None] * row[..., None, :]).at[..., pivot, :].set(row)
        )

    augmented = jnp.concatenate([blocks, jnp.broadcast_to(jnp.eye(size), blocks.shape)], axis=-1)
    return jax.lax.fori_loop(0, size, eliminate, augmented)[..., size:]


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
