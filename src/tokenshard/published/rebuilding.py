"""Translating parameter-golf's flags and tokenizer configs into a tokenshard config."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tokenshard import hub
from tokenshard.config.fields import NAME_PATTERN
from tokenshard.config.loading import check_settings
from tokenshard.config.settings import Settings
from tokenshard.config.transforms import transform_name
from tokenshard.config.variants import variant
from tokenshard.engine import locks
from tokenshard.engine.steps import Build, Pending
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError, suggest
from tokenshard.files import read_json, write_json
from tokenshard.recipes.corpus import PUBLISHED_DOCS
from tokenshard.sources import sidecar
from tokenshard.steps.dataset import Dataset
from tokenshard.steps.fetching import FetchPublishedDocuments, ResolveRevision
from tokenshard.tokenizers import locate
from tokenshard.units import parse_count

_DEFAULT_CONFIG = Path("data/tokenizer_specs.json")
_DEFAULT_SPEC = {"name": "sp_bpe_1024", "dataset_suffix": "sp1024", "vocab_size": 1024}
_DEFAULT_VAL_DOCS = 50_000
_EXPORTED_CONFIG = "tokenizer_config.export.json"
_KINDS = {
    "byte": "byte",
    "pure_byte": "byte",
    "sentencepiece": "sentencepiece",
    "sentencepiece_bpe": "sentencepiece",
}
_KEYS = (
    *("name", "kind", "builder", "dataset_suffix", "vocab_size", "model_prefix", "filename"),
    *("tokenizer_train_docs", "reuse_model_path", "trainer_overrides"),
    *("text_transform", "reserve_text_transform_controls"),
)
_BUILDERS = {"build_pure_byte_tokenizer": "byte", "build_sentencepiece_tokenizer": "sentencepiece"}


class TokenizerConfig:
    """parameter-golf's list of tokenizers, as its flags amend it."""

    def __init__(self, path: Path | None) -> None:
        """Read the config at `path`.

        The default is data/tokenizer_specs.json, as in a checkout of parameter-golf. If that is
        absent, the one tokenizer that parameter-golf ships with is used.
        """
        self._path = path.expanduser() if path else _DEFAULT_CONFIG
        specs = read_json(self._path) if path or self._path.is_file() else [_DEFAULT_SPEC]
        if isinstance(specs, dict):
            specs = specs.get("tokenizer_specs", specs.get("tokenizers"))
        if not isinstance(specs, list) or not specs or not all(isinstance(s, dict) for s in specs):
            raise self._fault(
                "no list of tokenizers", 'Write {"tokenizers": [{"vocab_size": 1024}]}'
            )
        self.specs: list[Json] = [dict(spec) for spec in specs]

    def amend(self, *, skip_byte: bool, train_docs: int | None, reuse: Iterable[str]) -> None:
        models = _models_to_reuse(reuse)
        self.specs = [spec for spec in self.specs if not (skip_byte and self._kind(spec) == "byte")]
        if not self.specs:
            raise self._fault("--skip-byte leaves no tokenizer", "Drop the flag")
        trained = [spec for spec in self.specs if self._kind(spec) == "sentencepiece"]
        for spec in trained:
            if train_docs is not None:
                spec["tokenizer_train_docs"] = train_docs
            if model := models.get(self._vocab_size(spec)):
                spec["reuse_model_path"] = str(model)
        for size in models.keys() - set(map(self._vocab_size, trained)):
            raise self._fault(
                f"no tokenizer has the vocab_size of --reuse-sp-model {size}",
                "Correct or drop the flag",
            )

    def entries(self) -> dict[str, Json]:
        """Return the `tokenizers` section of the equivalent tokenshard config."""
        entries: dict[str, Json] = {}
        for spec in self.specs:
            is_byte = self._kind(spec) == "byte"
            self._refuse_unknown(spec, is_byte)
            default = "byte260" if is_byte else f"sp{self._vocab_size(spec)}"
            name = str(spec.get("dataset_suffix", default))
            if not re.fullmatch(NAME_PATTERN, name):
                raise self._fault(f"{name!r} cannot end a folder's name", "Correct dataset_suffix")
            if name in entries:
                raise self._fault(f"two datasets are called {name}", "Give each a dataset_suffix")
            entries[name] = {"kind": "byte", "source_spec": spec} if is_byte else self._entry(spec)
        return entries

    def check_distinct(self, settings: Settings) -> None:
        variants = [variant(settings, name) for name in settings.variants]
        for key, names in (
            ("name", [each.tokenizer_name for each in variants]),
            ("model_prefix or filename", [str(each.stem) for each in variants]),
        ):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise self._fault(f"two tokenizers are called {repeated[0]}", f"Give each a {key}")

    def _refuse_unknown(self, spec: Json, is_byte: bool) -> None:
        """Raise for a key or transform that is not implemented.

        Other exporters have other keys, and ignoring one would give different shards.
        """
        for key in spec:
            if key not in _KEYS and not key.startswith("_"):
                remedy = f"{suggest(key, _KEYS)} To keep it as a note, start its name with _"
                raise self._fault(f"the key {key!r} is not implemented", remedy)
        try:
            transform = transform_name(spec.get("text_transform"))
        except ValueError as error:
            raise InputError(f"{self._path}: text_transform: {error}.") from None
        if transform and is_byte:
            raise self._fault("the byte tokenizer takes no text_transform", "Remove it")

    def _entry(self, spec: Json) -> Json:
        overrides = spec.get("trainer_overrides") or {}
        if not isinstance(overrides, dict):
            raise self._fault("trainer_overrides is not an object", 'Write {"option": value}')
        entry = {
            "kind": "sentencepiece",
            "vocab_size": overrides.get("vocab_size", self._vocab_size(spec)),
            "source_spec": spec,
        }
        if (model := spec.get("reuse_model_path")) is not None:
            # The manifest names the copy: it holds no path from outside the data folder.
            prefix = spec.get("model_prefix", f"fineweb_{self._vocab_size(spec)}_bpe")
            copy = PurePosixPath("tokenizers", str(prefix)).with_suffix(".model")
            return entry | {
                "model": str(Path(str(model)).expanduser().resolve()),
                "source_spec": spec | {"reuse_model_path": str(copy)},
            }
        return entry | {
            "train_on_val": True,
            "train_bytes": None,
            "train_docs": spec.get("tokenizer_train_docs"),
            "trainer_overrides": {k: v for k, v in overrides.items() if k != "vocab_size"},
        }

    def _kind(self, spec: Json) -> str:
        builder = str(spec.get("builder", "")).rpartition(":")[2]
        if kind := _KINDS.get(str(spec.get("kind"))) or _BUILDERS.get(builder):
            return kind
        if spec.get("dataset_suffix") == "byte260":
            return "byte"
        if "vocab_size" in spec:
            return "sentencepiece"
        raise self._fault(
            f"nothing says what kind of tokenizer {spec.get('name', spec)!r} is",
            'Give it a vocab_size, or "kind": "byte"',
        )

    def _vocab_size(self, spec: Json) -> int:
        try:
            return parse_count(spec.get("vocab_size"))
        except ValueError as error:
            raise self._fault(f"vocab_size: {error}", "Correct it") from error

    def _fault(self, cause: str, remedy: str) -> InputError:
        return InputError(f"{self._path}: {cause}.\n{remedy}.")


def _models_to_reuse(flags: Iterable[str]) -> dict[int, Path]:
    models: dict[int, Path] = {}
    for flag in flags:
        size, _, model = flag.partition("=")
        if not size.isdecimal() or not model or int(size) in models:
            raise InputError(
                f"--reuse-sp-model {flag}: not VOCAB=MODEL with a vocabulary size of its own.\n"
                "Write, for example, --reuse-sp-model 1024=tokenizers/fineweb_1024_bpe.model."
            )
        models[int(size)] = Path(model).expanduser().resolve()
    return models


def prepare(config: Json, tokenizers: TokenizerConfig) -> Path:
    """Complete `config` with the original's defaults, and return the file that then holds it."""
    entries = tokenizers.entries()
    config = config | {"variants": list(entries), "tokenizers": entries}
    if config["max_train_tokens"] is None and config.get("max_train_shards") is None:
        config["train_shards"] = "all"
    build = Build(check_settings(config))
    tokenizers.check_distinct(build.settings)
    for entry in entries.values():
        if "model" in entry:
            locate(entry["model"])
    for name in entries:  # Before the exported config is replaced.
        with suppress(Pending):
            dataset = build.get(Dataset, f"{build.settings.corpus}_{name}")
            dataset.guard()
    if config["num_val_docs"] is None and not _sidecar_gives_val_docs(build):
        config["num_val_docs"] = _DEFAULT_VAL_DOCS
    with locks.claim_data_folder(build.root):
        exported = {"tokenizers": tokenizers.specs}
        build.ledger.install_json(exported, build.root / _EXPORTED_CONFIG, _EXPORTED_CONFIG)
        path = build.private / "rebuild" / "config.json"
        write_json(path, config)
    return path


def _sidecar_gives_val_docs(build: Build) -> bool:
    revision, name = build.get(ResolveRevision, "export"), sidecar.sidecar_name(PUBLISHED_DOCS)
    try:
        fetched = build.get(FetchPublishedDocuments, "documents").result.files
        content = (build.root / name).read_bytes() if name in fetched else b""
    except Pending:
        fixed = revision.done
        repo = revision.repo if fixed else hub.resolve(build.settings.repo_id)
        file = repo.file(revision.remote_path(name))
        content = hub.read(file) if file else b""
    try:
        return sidecar.count_in(json.loads(content or "{}"), "docs_val", "num_val_docs") is not None
    except (ValueError, AttributeError):
        return True  # The workflow will say what is wrong with it.
