"""One booted sandbox and the jobs in it.

    launcher ── runsc run ─┬─ gofer                      (opens the mounted files)
       │                   └─ sentry ── stubs            (gVisor's kernel; stubs run the code)
       │                        └─ worker ── job         (inside)
       ├─ channel  ───────────────────┘                  set-up and requests; EOF ends the sandbox
       ├─ control, one a job                             orders in, events out; EOF ends the job
       ├─ pipes, one a stream                            the job's input and output
       └─ lifeline to `runsc run`                        EOF makes the kernel kill it

The host trusts nothing from inside: it owns the deadline, the caps and the verdict.
"""
