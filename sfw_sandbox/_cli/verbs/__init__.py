"""One module a verb, each loaded on demand."""
