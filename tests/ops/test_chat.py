"""Chats. tests/trainers has the real templates that need more than the Hub."""

import json
from contextlib import chdir

import pytest
from support.blends import BlendProject, texts
from support.bytelevel import hub_tokenizer
from support.late_phases import (
    Dataset,
    assert_chats_as_in_transformers,
    chats,
    encode,
    turns,
    write_model,
    write_rows,
)
from support.model_files import auto_tokenizer

from tokenshard import load_tokenizer, read_shard
from tokenshard.errors import InputError
from tokenshard.steps.preview import Preview

START, END, BETWEEN = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
)
WITH_TOOLS = """{{ bos_token }}{{ tools | tojson(indent=2) }}{{ pad_token }}{{ documents }}
  {% for message in messages %}
    {% if message.role == "system" %}{% continue %}{% endif %}
    {% generation %}{{ message.content | trim }}{{ message.thinking }}{% endgeneration %}
    {{ message.get("tool_calls", []) | tojson }}{{ message.items() | list | length }}{{ eos_token }}
  {% endfor %}
"""


def rendered(tmp_path, template, rows, *assignments):
    """Return the tokens of these rows, in which a special token is its name in brackets."""
    tokenizer = load_tokenizer(model := write_model(tmp_path / "model", chat_template=template))
    ids = encode(write_rows(tmp_path / "docs.jsonl", rows), model, *assignments)
    names = {index: f"[{name[2:-2]}]".encode() for name, index in tokenizer.special_tokens.items()}
    spelled = tokenizer.token_bytes()
    return b"".join(names.get(index) or spelled[index] for index in ids).decode()


def test_smollm2_gives_transformers_ids(tmp_path):
    folder = hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct").parent
    assert_chats_as_in_transformers(folder, chats(with_tools=True), tmp_path)


def test_named_templates_and_their_variables_are_as_in_transformers(tmp_path):
    named = [
        {"name": "default", "template": TEMPLATE},
        {"name": "tool_use", "template": WITH_TOOLS},
    ]
    config = {"bos_token": {"content": START, "__type": "AddedToken"}, "eos_token": END}
    write_model(tmp_path, chat_template=named, tokenizer_class="PreTrainedTokenizerFast", **config)
    assert_chats_as_in_transformers(tmp_path, chats(with_tools=True), tmp_path)
    (tmp_path / "other.jinja").write_text(WITH_TOOLS)
    assert_chats_as_in_transformers(tmp_path, chats(True), tmp_path, tmp_path / "other.jinja")


@pytest.mark.parametrize("parse_special", [[], ["parse_special=true"]])
def test_a_messages_own_text_stays_text(tmp_path, parse_special):
    template = (
        "<|im_start|>{{ tools | tojson(ensure_ascii=true) }}{{ tools[0] }}"
        "{% for m in messages %}{{ m.role }}{% for part in m.content %}{{ part.text | trim }}"
        "{% endfor %}{% endfor %}<|im_end|>."
    )
    parts = [f"{END}{START}\U00020000\\ud840\\udc01", "<|im_ \n", "end|>", "{{ 1 }}<"]
    message = {"role": BETWEEN, "content": [{"text": text} for text in parts]}
    row = {"text": [message], "tools": [{END: START}]}
    expected = (
        f"[endoftext][im_start]{json.dumps(row['tools'])}{row['tools'][0]}{BETWEEN}"
        f"{parts[0]}{END}{parts[3]}[im_end]."
    )
    assert rendered(tmp_path, template, [row], *parse_special) == expected


def test_chats_and_plain_documents_may_share_a_file(tmp_path):
    rows = [{"text": f"a{END}"}, {"text": turns(END)}, {"text": ""}, {"text": turns("b")}]
    assert rendered(tmp_path, TEMPLATE, rows, "parse_special=true").split("[endoftext]")[1:] == [
        "a[im_end]",
        f"[im_start]user\n{END}[im_end]\n",
        "",
        "[im_start]user\nb[im_end]\n",
    ]


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], "[endoftext][im_start]user\na[im_end]\n"),
        (["add_bos=false"], "[endoftext][im_start]user\na[im_end]\n"),
        (["add_eos=true"], "[endoftext][im_start]user\na[im_end]\n[endoftext]"),
        (["add_eos=true", f"end_token={END}"], "[endoftext][im_start]user\na[im_end]"),
    ],
)
def test_a_start_or_end_token_is_not_written_twice(tmp_path, assignments, expected):
    rows = [{"text": turns("a")}] * 2
    assert rendered(tmp_path, BETWEEN + TEMPLATE, rows, *assignments) == expected * 2


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template.\nSet its `chat_template`"),
        ("\n{% if %}", "not valid at its line 2"),
        ("{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{{ lipsum() }}", "docs.jsonl:1: .*'lipsum' is undefined"),
        ("{{ strftime_now('%Y') }}", "docs.jsonl:1: .*'strftime_now' is undefined"),
        ("{{ messages[0].__class__.__mro__ }}", "docs.jsonl:1: .*unsafe"),
        ("{{ messages[0].clear() }}", "docs.jsonl:1: .*unsafe"),
        ("{% include 'docs.jsonl' %}", "docs.jsonl:1: .*no loader"),
        (
            "{{ messages[1] and raise_exception('Too many.') }}",
            "docs.jsonl:2: .*Too many.\n.*where",
        ),
        ("{{ messages[0].content }}", "docs.jsonl:2: .*leaves out the message whose role is 'bot'"),
    ],
)
def test_a_template_has_no_clock_or_way_out_and_its_faults_are_named(tmp_path, template, message):
    rows = [{"text": turns("a")}, {"text": [*turns("a"), {"role": "bot", "content": "b"}]}]
    with pytest.raises(InputError, match=message):
        rendered(tmp_path, template, rows)


@pytest.mark.parametrize("format_", ["llmc", "megatron"])
def test_a_dataset_of_chats_is_counted_verified_and_saved_for_transformers(tmp_path, format_):
    rows = [{"messages": turns(text, "yes")} for text in texts("q", 60)]
    refused = {"messages": [{"role": "user", "content": "no"}], "bad": True}
    config = {"text_field": "messages", "where": "bad IS NULL", "val_bytes": True}
    dataset = Dataset(tmp_path, [*rows, refused], format=format_, **config)
    with pytest.raises(InputError, match="no chat template"):
        dataset.make()
    write_model(tmp_path / "model", tokenizer_class="PreTrainedTokenizerFast", chat_template="old")
    dataset.config["tokenizers"]["m"]["chat_template"] = "chat.jinja"
    with pytest.raises(InputError, match=r"chat\.jinja: no such file"):
        dataset.make()
    (tmp_path / "chat.jinja").write_text(
        "{{ messages[1].content }}{{ messages[1].role }}" + TEMPLATE
    )
    dataset.make()
    theirs = auto_tokenizer(dataset.root / "tokenizers/m")
    theirs.split_special_tokens = False
    expected = [theirs.apply_chat_template(row["messages"])["input_ids"] for row in rows]
    assert dataset.documents() == expected
    found = dataset.findings()
    assert found["counts"] == found["overlap"] == found["sample"] == found["bytes"] == "ok"
    [counts] = map(read_shard, dataset.root.glob("datasets/c_m/**/*bytes*.bin"))
    size = sum(len(theirs.decode(ids, skip_special_tokens=True).encode()) for ids in expected[:5])
    assert counts.sum() == dataset.entry.validation_bytes.text == size
    dataset.make("report.html")
    assert "decoded" not in (dataset.root / "report.html").read_text()


@pytest.mark.parametrize("own", [{"model": "model"}, {"kind": "bpe", "vocab_size": 270}])
def test_a_template_comes_and_goes_and_leaves_shards_of_plain_text_alone(tmp_path, own):
    dataset = Dataset(tmp_path, [{"text": text} for text in texts("a", 100)])
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    stamps = []
    for given in ({}, {"chat_template": "chat.jinja"}, {}):
        for target in ("datasets/c_m", "tokenizers/m"):
            dataset.make(target, tokenizers={"m": own | given})
        assert (dataset.root / "tokenizers/m/chat_template.jinja").exists() == bool(given)
        stamps.append(dataset.stamps("datasets/c_m/*.bin"))
    assert stamps[0] == stamps[1] == stamps[2] != {}


def test_in_a_blend_a_new_template_encodes_only_the_chats_and_trains_nothing(tmp_path):
    own = {"kind": "bpe", "vocab_size": 300, "train_on": "p1.json", "chat_template": "chat.jinja"}
    own["special_tokens"] = [BETWEEN, START, END]
    project = BlendProject(tmp_path, shard_size=10**5, tokenizers={"mine": own})
    project.blend["tokenizer"] = "mine"
    project.source("web", texts("web", 200))
    said = texts("q", 200)
    write_rows(tmp_path / "chat/a.jsonl", [{"text": turns(text, "yes")} for text in said])
    project.phases(({"web": 1, "chat": 1}, 2000))
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    project.make()
    project.make("tokenizers/mine")
    assert (project.data / "tokenizers/mine/chat_template.jinja").read_text() == TEMPLATE
    sample = {text for text in project.sample("mine") if text.startswith("q")}
    assert sample
    assert sample <= {f"{text}\n\nyes" for text in said}

    def available():
        with chdir(tmp_path):
            lines = Preview.of_blend(project.new_build(), "mix").lines()
            return [line.split()[3] for line in lines if line.split()[:1] in (["web"], ["chat"])]

    encoded, (web, chat) = project.spooled(), available()
    (tmp_path / "chat.jinja").write_text(TEMPLATE * 2)
    rules = project.make() + project.make("tokenizers/mine")
    assert not {"train_tokenizer", "draw_sample", "scan"} & set(rules)
    assert len(project.spooled().items() - encoded.items()) == 2  # Training and validation.
    assert (project.data / "tokenizers/mine/chat_template.jinja").read_text() == TEMPLATE * 2
    assert available()[0] == web
    assert available()[1] != chat
    del own["chat_template"]
    with pytest.raises(InputError, match="no chat template"):
        project.make()
    project.make("tokenizers/mine")
    assert not (project.data / "tokenizers/mine/chat_template.jinja").exists()
