"""The agents, and the table of their names."""
