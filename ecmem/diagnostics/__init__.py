"""Pictures of memories and runs."""
