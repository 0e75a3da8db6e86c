"""Exports a model to ONNX by translating its jaxpr. It needs the extra `export`.

`export` traces the model and checks the result, `interpreter` walks the jaxpr, `ops` and `indexing`
hold a rule for each JAX primitive, and `graph` builds the ONNX nodes.
"""

import os

# onnxruntime sends usage data to its makers unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
