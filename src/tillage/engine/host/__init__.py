"""The provider host: providers started ahead, and schemas cut down to the types in use.

The engine attaches to the host through `TF_REATTACH_PROVIDERS`. It changes how long a command
takes, and nothing else.
"""
