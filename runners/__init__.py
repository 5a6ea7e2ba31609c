"""Everything that measures: the agent, the executor, builds, the load generator and the probes."""
