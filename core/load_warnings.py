"""The words by which a capacity search, a fairness check or a report knows what a run has warned of.

Runs are stored with their warnings as text, so these never change.
"""

CLIENT_BEHIND = "The client fell behind"
ONE_AT_A_TIME = "one at a time"
REUSED_PROMPTS = "in its prefix cache"
THIN_TAILS = "Too few requests"
