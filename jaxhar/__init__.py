"""Human activity recognition in JAX. `load` and `HARClassifier` are imported on first use."""

import importlib
from typing import Any

_MODULES = {"load": "jaxhar.inference.predictor", "HARClassifier": "jaxhar.experiments.estimator"}
__all__ = ["HARClassifier", "load"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxhar' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
