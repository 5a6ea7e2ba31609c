"""`paceline import`: reads the files, and hands their results to the database here or to a tracker."""
