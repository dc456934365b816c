"""Alembic's entry point: migrates within the transaction that the caller has opened."""

from alembic import context

from tillage.server.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
