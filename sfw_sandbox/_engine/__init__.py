"""Running a job: a source supplies a container, and `execute` runs the job in it."""
