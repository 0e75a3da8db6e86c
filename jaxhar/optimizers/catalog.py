"""The built-in optimizers, by the name that `minimise` and `search.optimizer` take."""

from jaxhar.core.errors import UserError, suggestion
from jaxhar.optimizers.aho import AHO
from jaxhar.optimizers.base import Optimizer
from jaxhar.optimizers.eaho import EAHO
from jaxhar.optimizers.geo import GEO
from jaxhar.optimizers.gto import GTO
from jaxhar.optimizers.hsoa import HSOA
from jaxhar.optimizers.random_search import RANDOM

OPTIMIZERS: dict[str, Optimizer] = {
    "eaho": EAHO,
    "aho": AHO,
    "geo": GEO,
    "gto": GTO,
    "hsoa": HSOA,
    "random": RANDOM,
}


def find_optimizer(optimizer: str | Optimizer) -> Optimizer:
    """Looks up a name in `OPTIMIZERS`. An `Optimizer` is returned as it is."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str) or optimizer not in OPTIMIZERS:
        hint = suggestion(str(optimizer), [*OPTIMIZERS])
        raise UserError(f"There is no optimizer called {optimizer!r}. {hint}")
    return OPTIMIZERS[optimizer]


def display_name(name: str) -> str:
    """Returns the optimizer's name as it is printed beside a score."""
    special = {"hsoa": "HSOA (reconstruction)", "random": "random search"}
    return special.get(name, name.upper())
