"""Running the real workflow in a folder of its own."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tokenshard import read_shard


@dataclass
class Outcome:
    code: int
    output: str
    log: str
    """Snakemake's own account of the run: its log file or, for a dry run, the output."""

    @property
    def jobs(self):
        """The rule of each job that ran, or would run, in order; without the targets."""
        found = re.findall(r"^\s*(?:local)?(?:rule|checkpoint) (\w+):$", self.log, re.MULTILINE)
        return [rule for rule in found if rule != "all"]


def execute(command, folder, env=None):
    earlier = _logs(folder)
    done = subprocess.run(
        command,
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert "Traceback" not in done.stdout, done.stdout
    log = "".join(path.read_text() for path in sorted(_logs(folder) - earlier))
    return Outcome(done.returncode, done.stdout, log or done.stdout)


def _logs(folder):
    return {*Path(folder).glob("**/.snakemake/log/*.log")}


class Project:
    """A working directory. `config` is written anew for each run; keywords override it once."""

    def __init__(self, folder, **config):
        self.folder, self.config = Path(folder), config
        self.data = self.folder / config.get("data_dir", "data")
        self.folder.mkdir(parents=True, exist_ok=True)

    def command(self, *arguments, cores=2, **config):
        text = json.dumps({"data_dir": "data"} | self.config | config, default=str)
        (self.folder / "test.yaml").write_text(yaml.safe_dump(json.loads(text)))
        run = [sys.executable, "-m", "tokenshard", "run", *map(str, arguments)]
        return [*run, f"--cores={cores}", "--configfile", "test.yaml"]

    def attempt(self, *arguments, env=None, **config):
        return execute(self.command(*arguments, **config), self.folder, env)

    def run(self, *arguments, **config):
        outcome = self.attempt(*arguments, **config)
        assert outcome.code == 0, outcome.output
        return outcome

    def fail(self, *arguments, **config):
        """A run that must fail. Returns its one message, and whatever follows it."""
        outcome = self.attempt(*arguments, **config)
        assert outcome.code != 0, outcome.output
        before, *messages = re.split(r"^Error: ", outcome.output, flags=re.MULTILINE)
        assert len(messages) == 1, before
        return messages[0]

    def files(self):
        """What users see in the data folder, by name."""
        names = (path.relative_to(self.data) for path in sorted(self.data.rglob("*")))
        paths = {name.as_posix(): self.data / name for name in names if name.parts[0] != ".build"}
        return {n: path for n, path in paths.items() if path.is_file() and path.name != ".keep"}

    def contents(self):
        return {name: path.read_bytes() for name, path in self.files().items()}

    def stamps(self):
        """They change if a file is written again, even with the same bytes."""
        states = {name: path.stat() for name, path in self.files().items()}
        return {name: (state.st_ino, state.st_mtime_ns) for name, state in states.items()}

    def manifest(self):
        return json.loads((self.data / "manifest.json").read_text())

    def tokens(self, pattern):
        """Those of every shard that matches, joined."""
        return [int(n) for path in sorted(self.data.glob(pattern)) for n in read_shard(path)]
