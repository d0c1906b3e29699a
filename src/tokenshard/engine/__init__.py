"""Steps, tasks and the records that say which are done. Nothing here knows of tokens."""
