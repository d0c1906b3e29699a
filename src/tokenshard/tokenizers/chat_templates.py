"""A model's chat templates: finding them, and compiling them in Jinja's sandbox."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenshard.errors import InputError
from tokenshard.files import read_text
from tokenshard.tokenizers import folders
from tokenshard.tokenizers.base import Tokenizer
from tokenshard.tokenizers.delimiters import name_of

_DICT_METHODS = frozenset(dir(dict))


class ChatTemplate:
    """Renders chats as transformers' `apply_chat_template` does."""

    def __init__(
        self, tokenizer: Tokenizer, given: str | None, model_files: dict[str, str] | None
    ) -> None:
        """`given` replaces the model's own. Only `model_files` are read, unless that is None."""
        sources, self._variables = _settings_of(tokenizer, model_files)
        sources = sources if given is None else {"default": given}
        if "default" not in sources:
            raise InputError(
                "The documents are chats, but the tokenizer has no chat template.\n"
                "Set its `chat_template` to a Jinja file."
            )
        self.source = "".join(sources.values())
        self._plain = _compiled(sources["default"])
        self._with_tools = _compiled(sources.get("tool_use", sources["default"]))

    def render(self, messages: list[dict[str, Any]], tools: list[Any] | None) -> str:
        template = self._plain if tools is None else self._with_tools
        return template.render(self._variables, messages=messages, tools=tools)


def _settings_of(
    tokenizer: Tokenizer, names: dict[str, str] | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the model's own templates by name, and the variables that a template is given."""
    files = {n: data for n, data in tokenizer.origin.contents[1:] if names is None or n in names}
    contents = (("tokenizer.json", b""), *files.items())
    with replace(tokenizer.origin, model="tokenizer.json", contents=contents).unpacked() as model:
        config = folders.read_config(Path(model))
        if folders.CHAT_TEMPLATE in files:
            config["chat_template"] = read_text(Path(model).with_name(folders.CHAT_TEMPLATE))
    own = config.get("chat_template")
    listed = own if isinstance(own, list) else [{"name": "default", "template": own}]
    sources = {
        str(each.get("name")): each["template"]
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("template"), str)
    }
    tokens = {
        key: folders.token_name(each) for key, each in config.items() if key.endswith("_token")
    }
    if folders.CONFIG not in files:
        ids = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
        tokens = {key: name_of(tokenizer, n) for key, n in ids.items() if n >= 0} | tokens
    named = {key: name for key, name in tokens.items() if name}
    return sources, named | {"documents": None, "add_generation_prompt": False}


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up a dict's key without first trying an attribute, which halves the time."""
        if type(obj) is not dict or attribute in _DICT_METHODS:
            return super().getattr(obj, attribute)
        return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)


class _Generation(Extension):
    """The tag that marks what an assistant says, for loss masks. It changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON without the escapes for HTML that Jinja's own filter adds."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _compiled(source: str) -> Template:
    """Compile a template that can reach no file, no clock and no random number."""
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    sandbox.filters["tojson"], sandbox.globals["raise_exception"] = _tojson, _refuse
    try:
        template = sandbox.from_string(source)
    except TemplateSyntaxError as error:
        raise InputError(
            f"The chat template is not valid at its line {error.lineno}: {error.message}\n"
            "Set the tokenizer's `chat_template` to a corrected copy."
        ) from error
    template.globals = dict(template.globals)  # Each rendering copies these, and a chain is slow.
    return template
