"""What a run is given: variables, secrets from Vault, and an identity of its own."""
