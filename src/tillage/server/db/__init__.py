"""The database, which is the only durable store, and the encrypted blobs inside it."""
