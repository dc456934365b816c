"""Projects, and the polling that turns their commits into runs."""
