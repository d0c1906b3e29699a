"""The sample of `train_on` for `tokenshard train`, which has no corpus and no scheduler."""

from pathlib import Path

from tokenshard.config.overrides import Overrides
from tokenshard.documents import Documents
from tokenshard.engine.steps import Build
from tokenshard.engine.tasks import Request
from tokenshard.steps.samples import DrawSample

_VARIANT = "trained"


class _LoneSample(DrawSample):
    @property
    def _corpus(self) -> None:
        return None


def draw_sample(chosen: Overrides, threads: int, folder: Path) -> tuple[Documents, object]:
    """Return the workflow's sample and its description. Scans and downloads go in `folder`."""
    own = {"data_dir": folder, "tokenizers": {_VARIANT: chosen.tokenizer}}
    build = Build(chosen.top.model_copy(update=own), threads=threads)
    step = _LoneSample(build, _VARIANT)
    while True:
        try:
            drawn = step.run(threads)
        except Request as request:
            for plan in sorted(request.plans, key=lambda plan: plan.stage):
                plan.run(build.ledger, threads)
        else:
            return drawn.text.documents(), drawn.description
