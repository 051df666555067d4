"""Agents that learn from their newest steps alone."""
