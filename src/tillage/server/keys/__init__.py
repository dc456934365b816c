"""Shows and rotates the master keys."""
