"""The commands that run stacks on this machine, with no server."""
