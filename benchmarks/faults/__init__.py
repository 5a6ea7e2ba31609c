"""Is anything lost while runners, trackers, Postgres, the mail server and webhooks keep failing?"""
