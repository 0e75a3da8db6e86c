"""DRTN on HARTH, at the paper's budget, tested on unseen people.

python -m jaxhar.train --config configs/drtn_harth.py

It needs the extra `pretrained`. `--config.split.protocol=paper` gives the paper's split, on which
it reports 92.81%. We have no score, because we had no copy of HARTH.
"""

from ml_collections import ConfigDict

from jaxhar.experiments.config import base_config


def get_config(variant: str = "") -> ConfigDict:
    config = base_config(variant)
    config.data.update(source="harth", window=150)
    config.split.update(paper="balanced_windows")
    config.model.update(name="drtn")
    config.train.update(epochs=30, batch_size=32, learning_rate=1e-3)
    if variant == "quick":
        config.data.update(stride=750)  # About a fifth of the 36 hours.
        config.model.update(image_size=64)
        config.train.update(epochs=8)
    return config
