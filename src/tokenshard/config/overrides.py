"""Config keys that are given to one command with `--set`, or to one function as arguments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from tokenshard.config.fields import Section
from tokenshard.config.parsing import parse_yaml
from tokenshard.config.settings import Settings
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.errors import InputError, suggest

SectionT = TypeVar("SectionT", bound=Section)

READING_KEYS = {"text_field", "text_separator", "include", "read_as", "on_bad_doc"}
ENCODING_KEYS = READING_KEYS | {
    "add_bos",
    "add_eos",
    "parse_special",
    "fim",
    "chat_template",
    "seed",
    "delimiter",
    "end_token",
    "pattern",
    "special_tokens",
    "normalizer",
    "text_transform",
}
TRAINING_KEYS = READING_KEYS | (
    TokenizerSettings.model_fields.keys()
    - {"model", "source_spec", "train_on", "train_on_val", "chat_template"}
)


@dataclass(frozen=True)
class Overrides:
    """A command has one tokenizer, so its keys stand beside the top-level ones."""

    top: Settings
    tokenizer: TokenizerSettings

    @property
    def reading(self) -> dict[str, Any]:
        """The keyword arguments for `documents.Reading`."""
        top = self.top
        given = {key: getattr(top, key) for key in sorted(READING_KEYS - {"on_bad_doc"})}
        return {key: value for key, value in given.items() if value} | {"skip_bad": top.skip_bad}

    @classmethod
    def parse(cls, assignments: Sequence[str], allowed: Collection[str], **flags: Any) -> Self:
        """Read each `KEY=VALUE`. `flags` are the command's own options, None where not given."""
        flags = {key: value for key, value in flags.items() if value is not None}
        values: dict[str, Any] = {}
        for assignment in assignments:
            key, value = _parse(assignment)
            name, dot, inner = key.partition(".")
            if name in flags:
                raise InputError(f"--set {key}: {_flag(name)} sets this too.\nKeep one of them.")
            earlier = values[name] if isinstance(values.get(name), dict) else {}
            values[name] = earlier | {inner: value} if dot else value
        for key, value in flags.items():  # Each by itself first, so that an error names its flag.
            cls.checked({key: value}, flags, _flag(key))
        return cls.checked(values | flags, {*allowed, *flags}, "--set")

    @classmethod
    def checked(cls, values: Mapping[str, Any], allowed: Collection[str], origin: str) -> Self:
        own = TokenizerSettings.model_fields.keys()
        for key in values:
            if key not in allowed:
                known = key in own or key in Settings.model_fields
                fault = "does not apply here" if known else "is not a config key"
                choices = f"These do: {', '.join(sorted(allowed))}."
                raise InputError(
                    f"{origin}: {key!r} {fault}.\n{choices if known else suggest(key, allowed)}"
                )
        top = {k: v for k, v in values.items() if k not in own}
        return cls(
            _validated(Settings, {"docs": "."} | top, origin),  # A command is given its documents.
            _validated(TokenizerSettings, {k: v for k, v in values.items() if k in own}, origin),
        )


def _flag(key: str) -> str:
    return "--tokenizer" if key == "model" else f"--{key.replace('_', '-')}"


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: this has no value.\nWrite --set KEY=VALUE.")
    is_separator = key == "text_separator" and text != "null" and not text.startswith(("'", '"'))
    if is_separator or text.lstrip().startswith(("*", "#", "&")):
        return key, text  # YAML would take a newline or `###` for null, and `*.py` for an alias.
    try:
        return key.strip(), parse_yaml(text, f"--set {key}")
    except InputError as error:
        raise InputError(f"{str(error).splitlines()[0]}\n{_quoting(key)}") from error


def _quoting(key: str) -> str:
    return f"""To give text as it is, quote it twice: --set "{key}='TEXT'"."""


def _validated(section: type[SectionT], values: dict[str, Any], origin: str) -> SectionT:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0]) if fault["loc"] else ", ".join(values)
        where = origin if origin == _flag(key) else f"{origin}: {key}"
        if fault["type"] == "value_error":
            raise InputError(f"{where}: {fault['ctx']['error']}.") from error
        misread = origin == "--set" and fault["type"] == "string_type"
        remedy = _quoting(key) if misread else "See docs/configuration.md."
        raise InputError(f"{where}: {fault['msg']}, not {fault['input']!r}.\n{remedy}") from error
