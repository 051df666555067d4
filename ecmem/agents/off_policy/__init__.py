"""Agents that learn from a memory of past steps."""
