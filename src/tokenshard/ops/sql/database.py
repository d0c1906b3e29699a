"""The DuckDB that tests conditions. It can reach nothing else, and a process has only one."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SANDBOX = {
    "enable_external_access": "false",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "temp_directory": "",
    "memory_limit": "2GB",
    "threads": "1",
}


@cache
def _database() -> "DuckDBPyConnection":
    import duckdb

    database = duckdb.connect(config=dict(_SANDBOX))
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true").fetchall()
    return database


def connect() -> "DuckDBPyConnection":
    """Return a new connection, for use by one thread."""
    return _database().cursor()


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
