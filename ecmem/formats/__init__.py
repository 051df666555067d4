"""Files to and from plain arrays. Nothing here imports the memory."""
