"""The default recipe's features of one stream: views of the window, and what pools them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.data.channels import Columns
from jaxhar.features.batch import Batch
from jaxhar.features.scaling import mean_and_variance
from jaxhar.features.timescales import band_powers, changes, coarsened, extents, stretched
from jaxhar.features.vectors import distances, lengths_and_parts
from jaxhar.layers.random_kernels import draw_kernels, pooled_responses
from jaxhar.layers.reservoir_bank import LEAKS, draw_bank, pooled_bank
from jaxhar.models.stages import Hyper, State

_RESERVOIR_STEPS = 64
_CLIP_STEPS = 128
_OUTLINE_STEPS = 8
_MOST_SUMMARISED = 128  # Channels that get features of their own.
_ROUNDING = 2.5e-7  # Of a float32's size.
_STANDARD_SIZE = 40.0  # What the views' rounding errors go by: `shape` magnifies them.


class View(NamedTuple):
    copies: int  # Of the reservoirs that read it.
    share: float  # Of the readout's say.


VIEWS = {
    "changes": View(3, 3.0),
    "slow changes": View(3, 3.2),
    "centred": View(2, 2.0),
    "shape": View(1, 0.15),
    "signal": View(1, 0.05),
    "geometry": View(1, 0.3),
    "distances": View(1, 1.0),
}
SHARES = {name: view.share for name, view in VIEWS.items()} | {
    "reservoir courses": 1.2,
    "kernel shares": 0.6,
    "kernel levels": 5.0,
    "spectra": 0.8,
    "extents": 0.8,
    "outline": 0.5,
}


@dataclass(frozen=True)
class StreamFeatures:
    stream: str
    vectors: tuple[Columns, ...]
    skeleton: bool  # Whether the vectors are joints, between which a distance means something.
    units: int  # In each reservoir.
    kernels: int  # At each dilation.

    def draw(self, key: jax.Array, sample: Batch, hyper: Hyper) -> State:
        """Random weights, with scales and thresholds that suit the training examples `sample`."""
        bank_key, kernel_key = jax.random.split(key)
        raw = self._signals(sample)
        state = {"signals": _moments(raw, self._sizes(raw))}
        signals = _standardised(raw, state["signals"])
        views = _views(signals)
        edges = _edges({name: view.shape[-1] for name, view in views.items()})
        spans = [range(*edges[name]) for name in views for _ in range(VIEWS[name].copies)]
        state["views"] = _moments(views, _STANDARD_SIZE)
        state["bank"] = draw_bank(bank_key, spans, self.units, **hyper)
        if "changes" in views:
            state["kernels"] = draw_kernels(kernel_key, _centred(_joined(signals)), self.kernels)
        return state

    def __call__(self, state: State, batch: Batch) -> dict[str, jax.Array]:
        """Blocks of `[batch, features]`, by their names in `SHARES`."""
        chex.assert_axis_dimension(state["bank"]["links"], 2, self.units)
        signals = _standardised(self._signals(batch), state["signals"])
        views, x = _standardised(_views(signals), state["views"]), _joined(signals)
        joined = jnp.concatenate(list(views.values()), axis=-1)
        summaries, courses = (_by_view(own, views) for own in pooled_bank(state["bank"], joined))
        if x.shape[1] == 1:
            return summaries | {"extents": x[:, 0]}
        chex.assert_axis_dimension(state["kernels"]["kernels"], 1, self.kernels)
        shares, levels = pooled_responses(state["kernels"], _centred(x))
        few = x[..., :: -(-x.shape[-1] // _MOST_SUMMARISED)]
        return summaries | {
            "reservoir courses": courses["centred"],
            "kernel shares": shares,
            "kernel levels": levels,
            "spectra": band_powers(_centred(few)),
            "extents": extents(few),
            "outline": _flat(coarsened(_compressed(_centred(few)), _OUTLINE_STEPS)),
        }

    def _signals(self, batch: Batch) -> dict[str, jax.Array]:
        """The channels, and what their vectors give. A clip is stretched over the whole window."""
        x = jnp.asarray(batch.streams[self.stream])
        if self.stream in batch.lengths:
            x = coarsened(stretched(x, batch.lengths[self.stream]), _CLIP_STEPS)
        if not self.vectors:
            return {"signal": x}
        vectors = x[:, :, np.array(self.vectors)]
        signals = {"signal": x, "geometry": lengths_and_parts(vectors)}
        return signals | ({"distances": distances(vectors)} if self.skeleton else {})

    def _sizes(self, signals: dict[str, jax.Array]) -> jax.Array:
        """For each of their channels, the size of the numbers whose rounding errors it holds."""
        own, *derived = (abs(x).mean(axis=(0, 1)) for x in signals.values())
        if not derived:
            return own
        lengths = 4 * derived[0][: len(self.vectors)]
        if not self.skeleton:
            return jnp.concatenate([own, jnp.tile(lengths, 3)])
        room = 10 * lengths.max()  # Before centring, the joints lay further out.
        joints = np.isin(np.arange(len(own)), self.vectors)
        return jnp.append(jnp.where(joints, room, own), jnp.full(sum(map(len, derived)), room))


def _views(signals: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """What the reservoirs read. A window of one step has nothing that moves."""
    views = {name: coarsened(x, _RESERVOIR_STEPS) for name, x in signals.items()}
    x, centred = views["signal"], _centred(views["signal"])
    if x.shape[1] == 1:
        return views
    shape = centred / (jnp.sqrt(jnp.square(centred).mean(axis=1, keepdims=True)) + 0.05)
    moving = {"changes": changes(x), "slow changes": changes(x, 4), "centred": centred}
    return views | moving | {"shape": shape}


def _by_view(pooled: jax.Array, views: Iterable[str]) -> dict[str, jax.Array]:
    """Parts `[batch, reservoirs, features]` among the views that the reservoirs read."""
    edges = _edges({name: VIEWS[name].copies * len(LEAKS) for name in views})
    return {name: _flat(pooled[:, start:stop]) for name, (start, stop) in edges.items()}


def _edges(sizes: dict[str, int]) -> dict[str, tuple[int, int]]:
    """Where each part starts and stops when they lie side by side."""
    return dict(zip(sizes, pairwise([0, *accumulate(sizes.values())]), strict=True))


def _flat(x: jax.Array) -> jax.Array:
    return x.reshape(x.shape[0], -1)


def _compressed(x: jax.Array) -> jax.Array:
    """Lets a slight sway count beside a stride."""
    return jnp.sign(x) * jnp.log1p(30 * abs(x))


def _joined(signals: dict[str, jax.Array]) -> jax.Array:
    return jnp.concatenate([x for name, x in signals.items() if name != "distances"], axis=-1)


def _centred(x: jax.Array) -> jax.Array:
    return x - x.mean(axis=1, keepdims=True)


def _moments(parts: dict[str, jax.Array], sizes: jax.Array | float) -> State:
    """A channel that varies only as numbers of its `sizes` round is not magnified."""
    x = jnp.concatenate(list(parts.values()), axis=-1)
    mean, variance = mean_and_variance(x, jnp.ones(x.shape[:2]))
    deviation = jnp.sqrt(jnp.maximum(variance, 0))
    varies = deviation > _ROUNDING * sizes
    return {"mean": mean, "scale": jnp.where(varies, deviation, jnp.maximum(sizes, 1))}


def _standardised(parts: dict[str, jax.Array], moments: State) -> dict[str, jax.Array]:
    edges = _edges({name: x.shape[-1] for name, x in parts.items()})
    return {
        name: (parts[name] - moments["mean"][start:stop]) / moments["scale"][start:stop]
        for name, (start, stop) in edges.items()
    }
