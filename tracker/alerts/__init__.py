"""From stored results to regressions and their mail. The deciding is in `core.alerts`."""
