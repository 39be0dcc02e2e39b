"""A plugin for `lerobot-train` that records what policies are given, in `$PROBE_LOG.<rank>`."""

import json
import os


def note(**record):
    with open(f"{os.environ['PROBE_LOG']}.{os.environ.get('RANK', 0)}", "a") as file:
        print(json.dumps(record), file=file)
