"""The steps that mix a blend's encoded sources into shards."""

import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tokenshard import console
from tokenshard.blends.blend import Blend
from tokenshard.blends.mixing import Cut, pieces
from tokenshard.blends.schedule import Schedule
from tokenshard.blends.supplying import BlendStep, EncodeSources, PlanBlend
from tokenshard.documents import Documents
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, read_json, write_json
from tokenshard.pipeline import folders, manifest
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.pipeline.val_bytes import WriteSourceBytes, byte_counts
from tokenshard.shards.encoding import warn_of_dropped_bytes
from tokenshard.tokenizers import Tokenizer


class MixBlend(BlendStep):
    """Decides what each shard holds, and removes stale ones."""

    rule = "mix_blend"

    @property
    def _plan(self) -> PlanBlend:
        return self.build.get(PlanBlend, self.name)

    def identity(self) -> object:
        return self._plan.key

    def needs(self) -> list[Step]:
        numbers = range(len(self._plan.result["ranges"]))
        return [
            self._plan,
            *(self.build.get(EncodeSources, self.name, f"{n:06d}") for n in numbers),
        ]

    def stands(self, result: Json) -> bool:
        return (
            self._cuts.is_dir()
            and all(map(self.blend.stock.knows, result["files"]))
            and not folders.stale_files(self.build, self.blend.folder, self._recipes(result))
        )

    def run(self, threads: int) -> Json:
        blend = self.blend
        blend.stock.threads = threads
        schedule = Schedule(blend, self.too_many_epochs)
        shutil.rmtree(self._cuts.parent, ignore_errors=True)
        made_with, shards = (blend.tokenizer.content, self.build.settings.format), {}
        for stem, cut in schedule.cuts.items():
            shards[stem] = fingerprint(made_with, cut.content(blend.stock))
            write_json(self._cuts / f"{stem}.json", cut.to_json())
        runs = (run for cut in schedule.cuts.values() for run in cut.runs)
        result = {
            "shards": shards,
            "files": sorted({window.file for run in runs for window in run}),
            "weighted": schedule.weighted,
            "summary": schedule.summary,
        }
        warn_of_dropped_bytes(sum(blend.shelf.dropped_bytes.values()), blend.folder)
        folders.clear_stale(self.build, blend.folder, self._recipes(result))
        for phase in blend.folder.glob("*/"):
            if not any(phase.iterdir()):
                phase.rmdir()
        return result

    def cut(self, stem: str) -> Cut:
        return Cut.from_json(read_json(self._cuts / f"{stem}.json"))

    @property
    def _cuts(self) -> Path:
        """A file for each shard, so that no job reads the others'."""
        return self.build.private / "cuts" / self.name / self.key

    def _recipes(self, result: Json) -> dict[Path, str]:
        folder = self.blend.folder
        return (
            folders.bytes_recipes(self.build, result["shards"], folder.joinpath)
            | {
                path: recipe
                for stem, recipe in result["shards"].items()
                for path in folders.shard_files(self.build, folder / stem)
            }
            | {
                folder / phase / folders.BLEND_FILE: fingerprint(splits)
                for phase, splits in result["weighted"].items()
            }
        )


class BlendShard(BlendStep):
    rule = "blend_shard"

    def __init__(self, build: Build, blend: str, *stem: str) -> None:
        super().__init__(build, blend, *stem)
        self._mix, self._stem = build.get(MixBlend, blend), "/".join(stem)
        self._path = self.blend.folder / self._stem

    def identity(self) -> object:
        return self._mix.result["shards"].get(self._stem)

    def needs(self) -> list[Step]:
        return [self._mix]

    def seconds(self) -> float:
        return self.build.settings.shard_size / 1e6

    def stands(self, result: Json) -> bool:
        paths = folders.shard_files(self.build, self._path)
        return all(self.build.ledger.untouched(path, str(self.identity())) for path in paths)

    def run(self, threads: int) -> Json:
        tokens = pieces(self._mix.cut(self._stem), self.blend.shelf)
        vocabulary = self.blend.tokenizer.vocabulary
        return folders.write_shard(self.build, self._path, str(self.identity()), tokens, vocabulary)


class BlendValBytes(BlendStep, WriteSourceBytes):
    rule = "blend_val_bytes"

    @property
    def _mix(self) -> MixBlend:
        return self.build.get(MixBlend, self.name)

    @property
    def recipes(self) -> dict[Path, str]:
        shards = self._mix.result["shards"]
        return folders.bytes_recipes(self.build, shards, self.blend.folder.joinpath)

    def needs(self) -> list[Step]:
        return [self._mix]

    def sizes(self) -> list[int]:
        stems = filter(folders.is_validation, self._mix.result["shards"])
        return [self._mix.cut(stem).tokens for stem in stems]

    def source(self) -> tuple[Tokenizer, Documents]:
        parts = [part for _, documents in self.blend.validation() for part in documents.parts]
        return self.blend.tokenizer.load(), Documents(parts)


class FinishBlend(BlendStep):
    """Its result is a manifest that lists this blend alone."""

    rule = "finish_blend"

    @property
    def _mix(self) -> MixBlend:
        return self.build.get(MixBlend, self.name)

    @cached_property
    def _writers(self) -> list[Step]:
        stems = self._mix.result["shards"]
        shards = [self.build.get(BlendShard, self.name, *stem.split("/")) for stem in stems]
        wanted = self.build.settings.val_bytes
        return [*shards, *([self.build.get(BlendValBytes, self.name)] if wanted else [])]

    def identity(self) -> object:
        counts = self.build.get(BlendValBytes, self.name).key
        return self._mix.key, self.blend.tokenizer.result, counts

    def needs(self) -> list[Step]:
        return [self._mix, *self._writers]

    def stands(self, result: Json) -> bool:
        return (
            all(
                path.exists() and read_json(path) == value for path, value, _ in self._blend_files()
            )
            and all(step.stands({}) for step in self._writers)
            and manifest.lists(self.build, result)
        )

    def _blend_files(self) -> Iterator[tuple[Path, Json, str]]:
        """Megatron's: each with its content and its recipe."""
        folder = self.blend.folder
        for phase, splits in self._mix.result["weighted"].items():
            prefixes = {s: [(w, folder / stem) for w, stem in each] for s, each in splits.items()}
            content = self.blend.format.companion_files(prefixes)[folders.BLEND_FILE]
            yield folder / phase / folders.BLEND_FILE, content, fingerprint(splits)

    def run(self, threads: int) -> Json:
        blend, ledger, tokenizer = self.blend, self.build.ledger, self.blend.tokenizer.result
        for path, content, recipe in self._blend_files():
            ledger.install_json(content, path, recipe)
        summary = self._mix.result["summary"]
        entry = {
            "name": blend.name,
            "path": ledger.name(blend.folder),
            **{f"tokenizer_{key}": tokenizer[key] for key in ("name", "kind", "sha256")},
            **{key: tokenizer[key] for key in ("vocab_size", "bos_id", "eos_id")},
            "settings": self.build.settings.model_dump(include={"format", "shard_size"})
            | blend.settings.model_dump(include={"val_docs", "max_epochs", "seed"}),
            **summary,
            "validation_bytes": self._validation_bytes(),
            "files": {name: sha for step in self._writers for name, sha in step.result.items()},
        }
        own = {"tokenizers": [tokenizer], "blends": [entry]}
        manifest.add(self.build, own)
        blend.shelf.spool.remove_predecessors()
        phases = ", ".join(f"{p['tokens']:,} tokens in {p['name']}" for p in summary["phases"])
        console.say(f"{blend.folder}: {phases}, and {summary['val']['tokens']:,} for validation.")
        return own

    def _validation_bytes(self) -> Json:
        tokenizer, documents = self.build.get(BlendValBytes, self.name).source()
        stems = filter(folders.is_validation, self._mix.result["shards"])
        return byte_counts(self.build, tokenizer, [self.blend.folder / s for s in stems], documents)


def blend_target(build: Build, name: str = "", *within: str) -> Step:
    """A blend's folder, a phase's, or one file. Only a shard can be built without the rest."""
    blend = build.get(Blend, name)
    build.get(_guarded, name)
    whole = [
        (),
        *((phase.name, *tail) for phase in blend.phases for tail in ((), (folders.BLEND_FILE,))),
    ]
    if within in whole:
        return build.get(FinishBlend, name)
    wanted = blend.folder.joinpath(*within)
    if wanted.name.startswith("bytes_") and wanted in build.get(BlendValBytes, name).recipes:
        return build.get(BlendValBytes, name)
    stem = (*within[:-1], wanted.stem)
    known = wanted.suffix in blend.format.suffixes and build.get(MixBlend, name).result["shards"]
    if not known or "/".join(stem) not in known:
        raise InputError(
            f"{wanted}: this blend has no such phase or shard.\n"
            f"Its phases are {', '.join(phase.name for phase in blend.phases)}."
        )
    return build.get(BlendShard, name, *stem)


def _guarded(build: Build, name: str) -> None:
    """Through `Build.get` it runs once, before the first job."""
    build.get(Blend, name).guard()
