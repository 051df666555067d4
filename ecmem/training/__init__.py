"""The training loop, and the run folder that it keeps."""
