"""Any data set that the package whar-datasets has prepared.

Give the folder of one data set, such as `datasets/pamap2`. Its `sessions.parquet` holds the
samples, and two tables of metadata give each session's person and activity. The rate is measured
from the time stamps. The package records no units.
"""

from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.layout import matching_files, only_file
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.table import Sensor, Table, Take, parse_table, read_seconds, to_recordings

SOURCE = "https://github.com/teco-kit/whar-datasets"
GENERIC = True
SETTINGS = ("resample", "gap", "max_missing")
NOTES = ("prepared by whar-datasets, which gives the class names; cite the data set's authors",)


def read(path: Path, options: ReadOptions) -> list[Recording]:
    if not (files := matching_files(path, r"sessions\.parquet")):
        raise UserError(
            f"{path} holds no sessions/sessions.parquet. Run the PreProcessingPipeline of "
            f"{SOURCE}, and give the folder that it writes for one data set."
        )
    activities = parse_table(only_file(path, "activity_df.csv"))
    sessions = parse_table(only_file(path, "session_df.csv"))
    names = by_id(activities, "activity_id", "activity_name")
    subjects = by_id(sessions, "session_id", "subject_id")
    activity_ids = by_id(sessions, "session_id", "activity_id")

    table = parse_table(next(iter(files)), options)
    channels = [name for name in table.names if name not in ("timestamp", "session_id")]
    sensor = Sensor(table.matrix(channels), channels, read_seconds(table, "timestamp", options))
    ids = table.texts("session_id")
    starts = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1).tolist()]
    takes = []
    for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
        session = ids[start]
        if activity_ids.get(session) not in names or not subjects[session]:
            raise UserError(
                f"{sessions.path} gives no person or no known activity for session {session}. "
                "Prepare the data set again."
            )
        rows, label = sensor.with_rows(slice(start, stop)), names[activity_ids[session]]
        takes.append(Take(f"session {session}", (rows,), subjects[session], label))
    return to_recordings(takes, options)


def by_id(table: Table, id_column: str, column: str) -> dict[str, str]:
    return dict(zip(table.texts(id_column), table.texts(column), strict=True))
