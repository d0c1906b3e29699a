"""What the main process of a workflow shows."""
