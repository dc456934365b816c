"""The `http` state backend: versions, locks and rescued state."""
