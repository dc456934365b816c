"""Chooses a stack's engine and version, and fetches it if this machine does not have it."""
