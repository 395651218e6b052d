"""Everything that knows about runsc: finding it, installing it, and the bundle that it runs."""
