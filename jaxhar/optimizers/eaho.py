"""EAHO, the enhanced archerfish hunting optimizer of the AHDAN paper.

It is AHO with the random numbers for the angle and for the length of a flight replaced by

    u = r = best cost / worst cost

over the agents' current finite costs. The paper multiplies both costs by the mean, which cancels,
and does not say which random number it replaces, so we replace both. Adding a constant to the cost
therefore changes the search.

The ratio lies in [0, 1] only if `best >= 0` and `worst > 0`. Otherwise, or if no cost is finite,
the step uses AHO's random numbers.
"""

import jax.numpy as jnp
from jax import Array

from jaxhar.optimizers import aho
from jaxhar.optimizers.base import Ask, Optimizer


def propose(school: aho.School, draws: aho.Draws, progress: Array) -> tuple[aho.School, Ask]:
    best = school.costs.min()
    worst = school.costs.max(where=school.costs < jnp.inf, initial=0)
    usable = (best >= 0) & (worst > 0)
    ratio = best / jnp.where(usable, worst, 1)
    u, r = jnp.where(usable, ratio, draws.u), jnp.where(usable, ratio, draws.r)
    return aho.propose(school, draws._replace(u=u, r=r), progress)


EAHO = Optimizer(aho.start, aho.draw, propose, aho.update)
