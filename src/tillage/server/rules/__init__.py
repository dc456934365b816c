"""The rules that the server adds to those in a repository."""
