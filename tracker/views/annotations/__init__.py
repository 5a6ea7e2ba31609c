"""What explains a line's charts: changes, failures, releases, conditions, answers, the machine and notes."""
