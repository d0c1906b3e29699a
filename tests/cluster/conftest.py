import os

import pytest
from support.documents import write


@pytest.fixture
def stand_ins(tmp_path):
    """Return a function that writes stand-ins for SLURM's commands, and gives their environment.

    Each keyword is a command's script. The other commands do nothing.
    """

    def environment(**scripts):
        quiet = ("sacct", "sacctmgr", "squeue", "sinfo", "scancel", "scontrol", "sshare")
        for name, line in (dict.fromkeys(quiet, "") | scripts).items():
            write(tmp_path / "bin" / name, f"#!/bin/sh\n{line}\n".encode()).chmod(0o755)
        return os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}

    return environment
