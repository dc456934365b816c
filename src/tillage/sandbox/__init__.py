"""Starts processes, confined or not, and touches the folders they can write to."""
