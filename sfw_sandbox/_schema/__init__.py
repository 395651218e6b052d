"""Jobs and results as JSON."""
