"""Images: their store, their roots, and getting them from registries and archives."""
