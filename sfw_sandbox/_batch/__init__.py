"""Many jobs from a stream of JSON lines, on this machine or on a Dask cluster."""
