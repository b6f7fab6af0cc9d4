"""Remembers measurements between inspections."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from studio.files import just_used

_SCHEMA = "CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)"


class Memo:
    """A key-value store in which a missing, locked or damaged file only costs time."""

    def __init__(self, path: Path | None, read_only: bool = False) -> None:
        self._path = just_used(path) if path and not read_only else None
        # New entries wait in a private, temporary database, so that a long inspection locks nobody out.
        self._new = sqlite3.connect("")
        self._new.execute(_SCHEMA)
        self._old: sqlite3.Connection | None = None
        if path and path.exists():
            with suppress(sqlite3.Error):
                self._old = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)

    def get(self, key: str) -> bytes | None:
        for database in (self._old, self._new):
            with suppress(sqlite3.Error):
                if database and (row := database.execute("SELECT value FROM memo WHERE key = ?", (key,)).fetchone()):
                    return bytes(row[0])
        return None

    def put(self, key: str, value: bytes) -> None:
        self._new.execute("INSERT OR REPLACE INTO memo VALUES (?, ?)", (key, value))

    def close(self) -> None:
        if self._old:
            self._old.close()
        if self._path and self._new.total_changes:
            with suppress(sqlite3.OperationalError, OSError):
                self._save(self._path)
        self._new.close()

    def _save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._new.commit()
        try:
            self._new.execute("ATTACH ? AS kept", (str(path),))
            self._new.execute(_SCHEMA.replace("memo", "kept.memo"))
            self._new.execute("INSERT OR REPLACE INTO kept.memo SELECT * FROM main.memo")
            self._new.commit()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            path.unlink()
