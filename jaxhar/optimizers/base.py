"""The ask/tell loop that all optimizers share, and helpers for writing one.

    state = optimizer.init(key, dimensions, population, iterations)
    while not state.done:
        points, valid = optimizer.ask(state)
        state = optimizer.tell(state, costs_of(points))

`Optimizer` draws the first batch, counts the budget, clips points to the unit cube, handles failed
evaluations and remembers the best point, so an algorithm only has to say how its agents move. All
three methods are pure: they run under `jit` (with static sizes) and under `vmap` over keys.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv
from jax.typing import ArrayLike

from jaxhar.core.errors import UserError

Tree = TypeVar("Tree")

MAX_COORDINATES = 100_000_000  # `minimise` returns every point, and this many take 800 MB.


class Ask(NamedTuple):
    """A batch of points to evaluate.

    Attributes:
        points: `[population, dimensions]`, in the unit cube.
        valid: `[population]`, true for the points that count. The batch has a fixed size even when
            only some agents move. At least one point is valid until the budget is spent.
    """

    points: Array
    valid: Array


class State(NamedTuple):
    """The state of a run.

    Attributes:
        key: The run's random key. Each step folds `evaluations` into it.
        evaluations: How many valid points have been evaluated.
        budget: `population * iterations`.
        best: `[dimensions]`, the best point so far. NaN until some cost is finite.
        cost: The cost of `best`, or inf.
        pending: The batch that waits for its costs.
        agents: The algorithm's state, as any pytree.
    """

    key: Array
    evaluations: Array
    budget: Array
    best: Array
    cost: Array
    pending: Ask
    agents: Any

    @property
    def done(self) -> Array:
        """Whether the budget is spent."""
        return self.evaluations >= self.budget


@dataclass(frozen=True)
class Optimizer:
    """An algorithm that minimises a cost over the unit cube, defined by four pure functions.

    The costs that these functions receive are `[population]`, and finite or +inf.

    Attributes:
        start: `(points, costs) -> agents`. Builds the algorithm's state from the first batch.
        draw: `(key, population, dimensions) -> draws`. Returns the random numbers for one step.
        propose: `(agents, draws, progress) -> (agents, Ask)`. Chooses the next batch, of which at
            least one point must be valid. `progress` is the fraction of the budget that is spent.
            The points are clipped to the cube afterwards.
        update: `(agents, ask, costs) -> agents`. Learns from a batch. Invalid points cost +inf.
    """

    start: Callable[[Array, Array], Any]
    draw: Callable[[Array, int, int], Any]
    propose: Callable[[Any, Any, Array], tuple[Any, Ask]]
    update: Callable[[Any, Ask, Array], Any]

    def init(self, key: Array, dimensions: int, population: int, iterations: int) -> State:
        """Starts a run. For a given key, every algorithm gets the same uniform first batch.

        Args:
            key: A JAX random key.
            dimensions: The number of coordinates of a point.
            population: The number of agents, which is also the size of a batch. At least 2.
            iterations: The run ends after `population * iterations` evaluations.

        Returns:
            The state before any evaluation.
        """
        check_sizes(dimensions, population, iterations)
        points = uniforms(key, points=(population, dimensions))["points"]
        return State(
            key=key,
            evaluations=jnp.zeros((), int),
            budget=jnp.array(int(population) * int(iterations), int),
            best=jnp.full(dimensions, jnp.nan, float),
            cost=jnp.array(jnp.inf, float),
            pending=ask_all(points),
            agents=self.start(points, jnp.full(population, jnp.inf, float)),
        )

    def ask(self, state: State) -> Ask:
        """Returns the points to evaluate next.

        Args:
            state: The result of `init` or of the last `tell`.

        Returns:
            The `points`, `[population, dimensions]` in the unit cube, and `valid`, `[population]`,
            which is false for those that need no evaluation.
        """
        return state.pending

    def tell(self, state: State, costs: ArrayLike) -> State:
        """Updates the state with the costs of the points that `ask` returned.

        Args:
            state: The state that was passed to `ask`.
            costs: `[population]`. The costs of invalid points are ignored. NaN, inf and -inf mark
                a failed evaluation, which is worse than any other.

        Returns:
            The next state.
        """
        asked, costs = state.pending, jnp.asarray(costs, float)
        if costs.shape != asked.valid.shape:
            raise UserError(
                f"costs has the shape {costs.shape}, but must have {asked.valid.shape}. Give one "
                "cost for each point that ask returned, including the invalid ones."
            )
        costs = jnp.where(asked.valid, failures_to_inf(costs), jnp.inf)
        agents = tree_where(
            state.evaluations == 0,
            self.start(asked.points, costs),
            self.update(state.agents, asked, costs),
        )
        lowest = jnp.argmin(costs)
        state = state._replace(
            evaluations=state.evaluations + asked.valid.sum(),
            best=jnp.where(costs[lowest] < state.cost, asked.points[lowest], state.best),
            cost=jnp.minimum(costs[lowest], state.cost),
            agents=agents,
        )
        return self._with_next_ask(state)

    def _with_next_ask(self, state: State) -> State:
        key = jax.random.fold_in(state.key, state.evaluations)
        draws = self.draw(key, *state.pending.points.shape)
        progress = state.evaluations.astype(float) / state.budget
        agents, (points, valid) = self.propose(state.agents, draws, progress)
        within_budget = jnp.cumsum(valid) <= state.budget - state.evaluations
        pending = Ask(jnp.clip(points, 0, 1), valid & within_budget)
        return state._replace(agents=agents, pending=pending)


def check_sizes(dimensions: int, population: int, iterations: int) -> None:
    """Raises UserError unless these are the sizes of a possible run."""
    check_integer("dimensions", dimensions, minimum=1)
    check_integer("population", population, minimum=2)
    check_integer("iterations", iterations, minimum=1)
    if int(population) * int(iterations) * int(dimensions) > MAX_COORDINATES:
        raise UserError(
            f"population {population} x iterations {iterations} x dimensions {dimensions} "
            f"is over the limit of {MAX_COORDINATES:,}. Lower one of them."
        )


def check_integer(name: str, value: Any, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UserError(f"{name} is {value!r}. Give a whole number of at least {minimum}.")


def failures_to_inf(costs: Any) -> Any:
    """Replaces NaN and -inf with +inf, in a JAX or NumPy array."""
    xp = costs.__array_namespace__()
    return xp.where(xp.isfinite(costs), costs, xp.inf)


def ask_all(points: Array) -> Ask:
    """Asks for the cost of every point. An optimizer's `propose` usually ends with this.

    Args:
        points: The proposals, `[population, dimensions]`.

    Returns:
        An `Ask` in which all the points are valid.
    """
    return Ask(points, jnp.ones(len(points), bool))


def tree_where(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over pytrees. `condition` is a scalar, or `[population]` to choose per agent."""

    def where(a: Array, b: Array) -> Array:
        trailing_axes = (1,) * (a.ndim - condition.ndim)
        return jnp.where(condition.reshape(condition.shape + trailing_axes), a, b)

    return jax.tree.map(where, if_true, if_false)


# Random numbers. Each call of `jax.random` is slow to compile, so a step makes one call, through
# `uniforms`, and turns the result into other distributions with the functions after it.


def uniforms(key: Array, **shapes: tuple[int, ...]) -> dict[str, Array]:
    """Draws an array from U(0, 1) for each named shape.

    The values are never exactly 0 or 1, and are the same in single and double precision.
    """
    total = sum(math.prod(shape) for shape in shapes.values())
    bits = jax.random.bits(key, (total,), jnp.uint32)
    flat = ((bits >> 9).astype(float) + 0.5) / 2**23
    arrays, start = {}, 0
    for name, shape in shapes.items():
        arrays[name] = flat[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return arrays


def to_signed(uniform: Array) -> Array:
    """Maps `uniforms` to U(-1, 1). The result is never 0."""
    return 2 * uniform - 1


def to_normal(uniform: Array) -> Array:
    """Maps `uniforms` to N(0, 1). The result is never 0 or infinite."""
    return math.sqrt(2) * erfinv(to_signed(uniform))


def to_index(uniform: Array, count: int | Array) -> Array:
    """Maps `uniforms` to integers from 0 to `count - 1`, or to 0 if `count` is 0."""
    return (uniform * count).astype(int)


def to_other_index(uniform: Array, excluded: Array, count: int) -> Array:
    """Like `to_index`, but never returns `excluded` unless it is the only index."""
    return (excluded + 1 + to_index(uniform, count - 1)) % count
