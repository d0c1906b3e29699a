"""Small files of documents."""

import json


def jsonl(texts, field="text"):
    return "".join(json.dumps({field: text}, ensure_ascii=False) + "\n" for text in texts).encode()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_parquet(path, column, field="text", **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": range(len(column)), field: column}), path, **options)
    return path
