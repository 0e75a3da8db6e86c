import pytest

from jaxhar.layers import mobilenet


@pytest.fixture(scope="module")
def shallow_mobilenet():
    """MobileNetV2's stem and first block stand in for it, since the rest is slow to compile."""
    first = list(mobilenet.blocks())[:2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mobilenet, "blocks", lambda: first)
        patch.setattr(mobilenet, "LAYERS", [layer for block in first for layer in block])
        yield
