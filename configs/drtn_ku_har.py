"""DRTN on KU-HAR, at the paper's budget, tested on unseen people.

python -m jaxhar.train --config configs/drtn_ku_har.py

It needs the extra `pretrained`. `--config.split.protocol=paper` gives the paper's split.
results/README.md has the expected scores, beside the paper's.
"""

from ml_collections import ConfigDict

from jaxhar.experiments.config import base_config


def get_config(variant: str = "") -> ConfigDict:
    config = base_config(variant)
    config.data.update(source="ku_har", window=300, stride=300)  # The data set's own windows.
    config.split.update(paper="balanced_windows")
    config.model.update(name="drtn")
    config.train.update(epochs=30, batch_size=32, learning_rate=1e-3)
    if variant == "quick":
        config.model.update(image_size=64)
        config.train.update(epochs=8)
    return config
