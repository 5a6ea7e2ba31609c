"""`paceline demo`: a real history of the reference engine, tracked on this machine."""
