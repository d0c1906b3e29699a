"""The conda environment of the jobs, which must hold the same code as the main process."""

import json
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path

import yaml

from tokenshard.files import atomic, fingerprint, sha256_file

_SOURCES = {".py", ".pyx", ".pxd", ".pxi", ".h"}


def environment_file(workflow: Path, folder: Path) -> Path:
    """Write envs/tokenshard.yaml to `folder`, with this copy of tokenshard added to it.

    Snakemake makes an environment anew when its file changes, so the file holds a hash of the code.
    """
    package, constraints = Path(__file__).parents[1], workflow / "envs" / "constraints.txt"
    sources = sorted(path for path in package.rglob("*") if path.suffix in _SOURCES)
    code = fingerprint([sha256_file(path) for path in (constraints, *sources)])
    environment = yaml.safe_load((workflow / "envs" / "tokenshard.yaml").read_bytes())
    requirements = [
        f"--constraint {shlex.quote(str(constraints))}",
        # Build in a temporary folder, since the checkout's build folder belongs to the editable
        # install.
        f"tokenshard[tokenizers]{_origin()} --config-settings=build-dir=",
    ]
    environment["dependencies"].append({"pip": requirements})
    # A wheel needs the Python version for which it was built.
    environment["dependencies"][0] = "python={}.{}".format(*sys.version_info)
    path = folder / f"tokenshard-{fingerprint(code, environment)}.yaml"
    if not path.exists():
        with atomic(path) as temporary:
            temporary.write_text(f"# Code {code}\n{yaml.safe_dump(environment)}", encoding="utf-8")
    return path


def _origin() -> str:
    """Return the end of a pip requirement that names where this installation came from."""
    installed = distribution("tokenshard")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f" @ {origin['url']}" if origin else f"=={installed.version}"
