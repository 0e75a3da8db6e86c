"""Runs the commands in a JSON list as one job, so that the tests start their processes once."""

import json
import os
import sys

from jaxhar.core.cli import run
from jaxhar.engine.distributed import as_job


@as_job
def main(argv):
    from jaxhar.__main__ import dispatch
    from jaxhar.engine.sharding import Placement

    def announced(placement, *arguments, run=Placement.run):
        if placement not in seen:
            seen.add(placement)
            way = "batch" if placement.by_batch else "members"
            owners = [device.process_index for device in placement.devices]
            print(f"placed by {way} {owners}", file=sys.stderr)
        return run(placement, *arguments)

    Placement.run, seen = announced, set()
    del os.environ["JAXHAR_PROCESSES"]  # They have met.
    for name, command in json.loads(argv[0]).items():
        print(f"command {name}", file=sys.stderr)
        seen.clear()
        dispatch(command)


if __name__ == "__main__":
    run(main)
