"""The entry point of every rule: job.py STEP RECORD LOG THREADS."""

import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Unused, and slow to start on a node with many cores.

try:
    from tokenshard.pipeline.jobs import run_job

    step, record, log, threads = sys.argv[1:]
    run_job(step, Path(record), Path(log), int(threads))
except KeyboardInterrupt:  # Here, since a short job spends much of its time importing.
    sys.exit(130)
