"""Run the Python of docs/trainers.md with the trainers' own readers, and print what they read.

test_recipes.py starts this in a folder that has a data folder for each format, so that
PyTorch is never imported by pytest. Further arguments name other folders to read instead.
"""

import json
import re
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np

LENGTH = 16
DATASET, PHASE = "data/datasets/mine_gpt2", "data/blends/mix/p1"
page, vocab_size, eos_id = Path(sys.argv[1]).read_text(), *map(int, sys.argv[2:4])
recipes = {}
with chdir("llmc"):
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, recipes)
recipes = SimpleNamespace(**recipes)


def megatron(folder):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    class Tokenizer:
        unique_identifiers, eod = {}, eos_id

    Tokenizer.vocab_size = vocab_size

    def build(name, valid):
        samples = [100, valid, 0]
        return recipes.megatron_datasets(f"{folder}/{name}", Tokenizer(), LENGTH, samples)

    prefixes = json.loads(Path(folder, "blend.json").read_text())["train"][1::2]
    files = [IndexedDataset(prefix) for prefix in prefixes]
    train, valid, _ = build("blend.json", None)
    return {
        "documents": [file[n].tolist() for file in files for n in range(len(file))],
        "samples": [train[n]["tokens"].tolist() for n in range(len(train))],
        "full validation": len(valid),
        "weighted validation": len(build("blend.weighted.json", 1000)[1]),
    }


def datatrove(folder):
    from datatrove.io import get_datafolder
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile

    dataset = recipes.datatrove_dataset(f"{folder}/train", LENGTH, vocab_size)
    items = [dataset[n] for n in range(len(dataset))]
    shard = min(Path(folder, "train").glob("*.ds"))
    name, width = Path(f"{shard}.metadata").read_text().splitlines()[0].split("|")
    ends = np.fromfile(f"{shard}.index", "<u8").astype(int)
    own = TokenizedFile(
        get_datafolder(f"{folder}/../theirs"),
        shard.name,
        tokenizer_name_or_path=name,
        save_final_metadata=True,
        token_size=int(width),
    )
    for document in np.split(np.fromfile(shard, f"<u{width}"), ends[:-1]):
        own.write(document.tolist(), None)
    own.close()
    return {
        "samples": [item["input_ids"].tolist() for item in items],
        "positions": [item["positions"].tolist() for item in items],
        "differing": [
            path.name
            for path in shard.parent.glob(f"{shard.name}*")
            if path.read_bytes() != Path(folder, "../theirs", path.name).read_bytes()
        ],
    }


def olmo_dataset(folder, length, kind):
    from olmo_core.data import TokenizerConfig

    # It has a start token, as those from gpt2() and from_hf() do.
    tokenizer = TokenizerConfig(vocab_size, eos_id, pad_token_id=eos_id, bos_token_id=eos_id)
    return recipes.olmo_dataset(*folder.split("/", 1), length, tokenizer, kind)


def olmo_packed(folder):
    from olmo_core.data import NumpyPackedFSLDatasetConfig

    packed = olmo_dataset(folder, 256, NumpyPackedFSLDatasetConfig)
    items = map(packed.__getitem__, range(len(packed)))
    return [item["input_ids"][item["label_mask"]].tolist() for item in items]


def olmo(folder):
    from olmo_core.data import NumpyFSLDatasetConfig
    from olmo_core.data.utils import iter_document_indices

    plain, packed = olmo_dataset(folder, LENGTH, NumpyFSLDatasetConfig), olmo_packed(folder)
    return {
        "samples": [plain[n]["input_ids"].tolist() for n in range(len(plain))],
        "packed": packed,
        "documents": [
            np.fromfile(path, plain.dtype)[start:end].tolist()
            for path in plain.paths
            for start, end in iter_document_indices(path, use_array_if_local=False)
        ],
    }


def llmc(folder):
    def steps(world_size, step):
        size, ranks = 4 // world_size, range(world_size)
        loaders = [recipes.batches(folder, LENGTH, size, r, world_size, step) for r in ranks]
        return [
            [np.concatenate(side).ravel().tolist() for side in zip(*own, strict=True)]
            for own in zip(*loaders, strict=True)
        ]

    return {"two ranks": steps(2, 0), "resumed on one": steps(1, 5)}


def read_with(*readers, folders=(DATASET, PHASE)):
    read = {}
    for reader in readers:
        with chdir(reader.__name__):
            read[reader.__name__] = {folder: reader(folder) for folder in folders}
    return read


if late := sys.argv[4:]:
    Path("late.json").write_text(json.dumps(read_with(megatron, olmo, folders=late)))
    sys.exit()
Path("read.json").write_text(json.dumps(read_with(megatron, datatrove, olmo, llmc)))
print("ready for a rebuild", flush=True)
sys.stdin.read()
Path("again.json").write_text(json.dumps(read_with(megatron, olmo)))
