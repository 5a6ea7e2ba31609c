"""Git is the truth: mirrors of the repositories, and the order of their commits in the database."""
