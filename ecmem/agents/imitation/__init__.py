"""Agents that learn from demonstrations and from the environment."""
