"""Gathers the windows that a population's members need into one batch."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from jaxhar.data.storage import joined
from jaxhar.data.windows import Windows
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.experiments.material import Material
from jaxhar.features.batch import Batch


def pooled(materials: Sequence[Material], members: Sequence[Member]) -> tuple[Batch, list[Member]]:
    """The windows that some member trains or validates on, and the members' rows among them.

    `materials` has each member's.
    """
    parts, local, offset = [], list(members), 0
    for material in dict.fromkeys(materials):
        places = [at for at, own in enumerate(materials) if own is material]
        own = [rows for at in places for rows in (members[at].train, members[at].validation)]
        used = np.unique(np.concatenate(own))
        for at in places:
            train, validation = map(used.searchsorted, (members[at].train, members[at].validation))
            local[at] = replace(members[at], train=offset + train, validation=offset + validation)
        parts.append(_arrays(material, used.tobytes()))
        offset += len(used)
    streams, lengths, labels, groups = jax.tree.map(lambda *each: joined(each), *parts)
    return replace(as_batch(Windows(streams, lengths), labels), groups=groups), local


@functools.lru_cache(maxsize=1)
def _arrays(material: Material, rows: bytes) -> tuple:
    """A search asks for the same ones again and again."""
    _arrays.cache_clear()  # Frees the last ones before these are cut.
    used = np.frombuffer(rows, int)
    windows, groups = material.examples.windows(used), material.examples.groups[used]
    return windows.streams, windows.lengths, material.class_numbers(used), groups
