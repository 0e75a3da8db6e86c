import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.features.preprocess import find_skeleton

FRAMES = np.random.default_rng(0).normal(size=(3, 5, 20, 4)).astype(np.float32)


def write(root, name, frames):
    np.savetxt(root / f"{name}_skeleton3D.txt", frames.reshape(-1, 4), "%.9g")


def test_clips_parts_joints_and_empty_frames(tmp_path):
    write(tmp_path, "a01_s01_e01", FRAMES[0] * np.array([1, 1, 0, 1, 1])[:, None, None])
    write(tmp_path, "a20_s10_e01", FRAMES[1])
    write(tmp_path, "a20_s10_e03", FRAMES[2])  # One of the ten faulty clips.
    first, second = load_dataset("msr_action3d", tmp_path).recordings
    assert (first.subject, first.part, first.runs) == ("1", "train", ((0, 5, "high arm wave"),))
    assert (second.subject, second.part, second.runs[0].label) == (
        "10",
        "test",
        "pick up and throw",
    )
    np.testing.assert_array_equal(second.first.values, FRAMES[1, ..., :3].reshape(5, 60))
    between = FRAMES[0, [1, 3], :, :3].mean(axis=0).ravel()
    np.testing.assert_allclose(first.first.values[2], between, atol=1e-6)
    assert find_skeleton(first.first.channels).hips == ((18, 19, 20),)


@pytest.mark.parametrize(
    ("frames", "message"),
    [(FRAMES[0, :, :19], "middle of a frame"), (0 * FRAMES[0], "zero in every frame")],
)
def test_a_damaged_clip_is_refused(tmp_path, frames, message):
    write(tmp_path, "a01_s01_e01", frames)
    with pytest.raises(UserError, match=message):
        load_dataset("msr_action3d", tmp_path)
