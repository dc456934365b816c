"""Stacks: identities that outlive their paths."""
