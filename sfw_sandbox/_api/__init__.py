"""The operations that the public names and the CLI are made of."""
