"""Uses a CPU's cores as devices, for the work that one device cannot spread over them."""

import functools
import os
from collections.abc import Sequence

import jax
import joblib

from jaxhar.models.stages import Gradient, Recipe, has_small_products

_MOST_DEVICES = 4


@functools.cache
def split_cpu() -> bool:
    """Makes a CPU device for each core, unless the user has set a number or JAX has started."""
    if jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.getenv("XLA_FLAGS", ""):
        return False
    try:
        jax.config.update("jax_num_cpu_devices", min(joblib.cpu_count(), _MOST_DEVICES))
    except RuntimeError:
        return False
    return jax.default_backend() == "cpu"


def devices_for(recipe: Recipe, members: int) -> Sequence[jax.Device]:
    """Where a population trains: in a job of several processes, on the devices of all in turn."""
    local = local_devices_for(recipe, members)
    if jax.process_count() == 1:
        return local
    return sorted(jax.devices(), key=lambda device: device.process_index)


def local_devices_for(recipe: Recipe, members: int) -> Sequence[jax.Device]:
    """Every device of this process, but for a few members on a split CPU.

    One CPU device spreads large products over all cores, and runs a loop of small ones on one.
    So sharing a batch pays only for reservoirs, which have no gradients to exchange, and for
    networks that declare `shares_batches`.
    """
    split, devices = split_cpu(), jax.local_devices()
    networks = [stage.network for stage in recipe if isinstance(stage, Gradient)]
    shares_batches = all(map(has_small_products, networks))
    return devices[:members] if split and not shares_batches else devices


def device_name() -> str:
    devices, processes = jax.devices(), jax.process_count()
    if devices[0].platform == "cpu" and processes == 1:
        cores = joblib.cpu_count()
        return f"{cores} CPU core{'s' * (cores > 1)}"
    within = f" in {processes} processes" if processes > 1 else ""
    return f"{len(devices)} x {devices[0].device_kind}{within}"
