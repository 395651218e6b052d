"""The command line: one module a verb, each loaded on demand. Only here are click and rich used."""
