"""Takes jobs from a server, confines them, runs them and reports. It reaches the server over HTTP only."""
