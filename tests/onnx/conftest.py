import jaxhar.onnx  # noqa: F401  # Before onnxruntime loads, it turns its telemetry off.
from tests.models.conftest import shallow_mobilenet  # noqa: F401
