"""PAR-Net on PER, at the paper's budget. PER names no people, so it is split by video.

python -m jaxhar.train --config configs/parnet_per.py --config.data.path=PER_DOWNLOAD.zip

The paper reports 89.64% at this window length. We have no score, as we had no copy of PER.
"""

from ml_collections import ConfigDict

from jaxhar.experiments.config import base_config


def get_config(variant: str = "") -> ConfigDict:
    config = base_config(variant)
    config.data.update(source="per", window=60)
    config.model.name = "parnet"
    config.train.update(epochs=100, batch_size=32, learning_rate=1e-4)
    if variant == "quick":
        config.train.update(epochs=20, learning_rate=5e-4)
    return config
