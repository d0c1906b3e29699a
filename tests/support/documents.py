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


def read(path, **reading):
    from tokenshard.documents import Documents, Reading

    return list(Documents.whole([path], Reading(**reading)).texts())


def spanned(path, reading, span_bytes):
    """Return the file's documents as jobs read them: span by span."""
    from tokenshard.documents import Documents, Part, scan_file

    spans = scan_file(path, reading, span_bytes, threads=2).spans
    return Documents([Part(path, span, reading) for span in spans])
