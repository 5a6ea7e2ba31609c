"""One launch of an engine: start it, check its answers, measure its cases, stop it."""
