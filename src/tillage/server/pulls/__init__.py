"""Plans pull requests, obeys their comments, and reports on them."""
