"""Moves states in and out. Each source lists offers, `intake` takes them in, and `export` writes a folder."""
