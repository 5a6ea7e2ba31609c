"""`paceline experiment` and `paceline capacity`: the plan, the run here or on a tracker, and the output."""
