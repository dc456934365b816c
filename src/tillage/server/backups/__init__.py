"""Backs the database up while it serves, and restores it."""
