"""Rings of columns, and what is kept beside them: links, trees of priorities, an index."""
