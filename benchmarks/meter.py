"""Runs a command, and writes when it began, its wall time and its peak memory: `meter.py OUT COMMAND…`.

Linux starts a process's peak at the size of the one that launched it, so a benchmark that holds torch cannot do this.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

began = time.time()
status = subprocess.call(sys.argv[2:])
wall, kilobytes = time.time() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
Path(sys.argv[1]).write_text(json.dumps({"began": began, "wall": wall, "megabytes": kilobytes / 1024}))
sys.exit(status)
