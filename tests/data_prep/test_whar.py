import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset

VALUES = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)


def write(root, sessions="0,0,5,1\n1,1,0,0\n"):
    """Each session's clock starts at zero, and its stamps at 32 Hz are cut to milliseconds."""
    for folder in ("metadata", "sessions"):
        (root / folder).mkdir(parents=True)
    (root / "metadata/activity_df.csv").write_text(
        ",activity_id,activity_name\n0,1,Sit\n1,0,Null\n"
    )
    (root / "metadata/session_df.csv").write_text(f",session_id,subject_id,activity_id\n{sessions}")
    stamps = np.tile(np.arange(200) * 1000 // 32, 2).astype("datetime64[ms]")
    columns = {"acc_x": VALUES[:, 0], "acc_y": VALUES[:, 1], "timestamp": stamps}
    table = pa.table(columns | {"session_id": np.repeat([0, 1], 200)})
    pq.write_table(table, root / "sessions/sessions.parquet")


def test_sessions_get_their_person_and_activity(tmp_path):
    write(tmp_path / "pamap2")
    dataset = load_dataset("whar", tmp_path / "pamap2")
    assert dataset.name == "pamap2"
    assert [(r.subject, r.runs) for r in dataset.recordings] == [
        ("5", ((0, 200, "Sit"),)),
        ("0", ((0, 200, "Null"),)),
    ]
    stream = dataset.recordings[1].first
    assert (stream.channels, stream.rate) == (("acc_x", "acc_y"), 32)
    np.testing.assert_array_equal(stream.values, VALUES[200:])


def test_a_session_without_metadata_is_refused(tmp_path):
    write(tmp_path, sessions="0,0,5,1\n")
    with pytest.raises(UserError, match="no known activity for session 1"):
        load_dataset("whar", tmp_path)


def test_the_folder_of_several_data_sets_is_refused(tmp_path):
    write(tmp_path / "pamap2")
    write(tmp_path / "wear", sessions="0,0,1,1\n1,1,2,0\n")
    with pytest.raises(UserError, match="Give a path that holds only one"):
        load_dataset("whar", tmp_path)
