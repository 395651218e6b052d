"""Telling the user why a job failed and what it tried: hints, and the trace."""
