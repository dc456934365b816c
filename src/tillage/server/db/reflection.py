"""The schema as a database has it, at whatever revision, and the counters behind its ids."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

_SQLITE_COUNTERS = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def reflect(connection: sa.Connection) -> dict[str, sa.Table]:
    """Tables by name, each after those that it refers to."""
    metadata = sa.MetaData()

    @sa.event.listens_for(metadata, "column_reflect")
    def keep_nulls(_inspector: object, _table: object, column: dict[str, Any]) -> None:
        if isinstance(column["type"], sa.JSON):
            column["type"] = sa.JSON(none_as_null=True)

    metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
    return {str(table.name): table for table in metadata.sorted_tables}


def last_ids(connection: sa.Connection, tables: Mapping[str, sa.Table]) -> dict[str, int]:
    """The highest id that each numbered table has given out, to a row that may since have gone."""
    last = {}
    for name, table in tables.items():
        if "id" in table.c and isinstance(table.c.id.type, sa.Integer):
            if connection.dialect.name == "sqlite":
                counter = sa.select(_SQLITE_COUNTERS.c.seq).where(_SQLITE_COUNTERS.c.name == name)
            else:
                counter = sa.select(sa.column("last_value")).select_from(sa.text(_sequence(connection, name)))
            highest = sa.select(sa.func.max(table.c.id))
            last[name] = max(connection.scalar(counter) or 0, connection.scalar(highest) or 0)
    return last


def set_last_id(connection: sa.Connection, table: str, value: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(_SQLITE_COUNTERS.delete().where(_SQLITE_COUNTERS.c.name == table))
        connection.execute(_SQLITE_COUNTERS.insert().values(name=table, seq=value))
    else:
        connection.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table, "id"), value)))


def _sequence(connection: sa.Connection, table: str) -> str:
    return str(connection.scalar(sa.select(sa.func.pg_get_serial_sequence(table, "id"))))
