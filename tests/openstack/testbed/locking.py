"""Makes a write to SQLite wait for its turn, as one to MySQL would.

oslo.db begins a transaction at the first read, and SQLite fails such a one with "database is locked" if
another has written since. Here a transaction begins at its first write.
"""

from typing import Any

import sqlalchemy

WRITES = ("INSERT", "UPDATE", "DELETE", "SAVEPOINT")


def _postpone_begin(
    connection: Any, cursor: Any, statement: str, parameters: Any, *_: Any
) -> tuple[str, Any]:
    is_due = "in_transaction" in connection.info and not cursor.connection.in_transaction
    if is_due and statement.lstrip().upper().startswith(WRITES):
        cursor.execute("BEGIN IMMEDIATE")
    return "SELECT 1" if statement == "BEGIN" else statement, parameters


def queue_writes() -> None:
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", _postpone_begin, retval=True)
