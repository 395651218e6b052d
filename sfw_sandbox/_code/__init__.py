"""Snippets: source code as a job, with a value and artifacts."""
