"""Runs that keep infrastructure in step with its code: checks for drift, and replans of dependants."""
