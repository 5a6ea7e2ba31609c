"""The runner's side of the lease: ask for a job, keep it alive, and deliver its result."""
