"""How encoded documents become shards: the spool, the two orders, and a plan for each file."""
