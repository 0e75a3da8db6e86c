"""Runs the commands in a JSON list as one job, so that the tests start their processes once."""

import json
import os
import sys

from jaxhar.core.cli import run
from jaxhar.engine.distributed import as_job


@as_job
def main(argv):
    from jaxhar.__main__ import dispatch
    from jaxhar.data import windows
    from jaxhar.engine.sharding import Placement

    def announced(placement, *arguments, run=Placement.run, **keywords):
        if placement not in seen:
            seen.add(placement)
            way = "batch" if placement.share_batch else "members"
            owners = [device.process_index for device in placement.devices]
            print(f"placed by {way} {owners}", file=sys.stderr)
        return run(placement, *arguments, **keywords)

    Placement.run, seen = announced, set()
    del os.environ["JAXHAR_PROCESSES"]  # The commands must not join a second job.
    windows.RESIDENT_FRAME_BYTES = 0  # Video frames stay on disk.
    for name, command in json.loads(argv[0]).items():
        print(f"command {name}", file=sys.stderr)
        seen.clear()
        dispatch(command)


if __name__ == "__main__":
    run(main)
