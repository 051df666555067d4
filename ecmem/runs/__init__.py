"""Starting, resuming and opening runs, here or with workers."""
