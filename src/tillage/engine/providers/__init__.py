"""Chooses, verifies and keeps provider packages."""
