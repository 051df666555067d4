"""The files that memories are kept in."""
