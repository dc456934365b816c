"""Rules beside the destroy guard: protected resources, allowed providers and Rego policies."""
