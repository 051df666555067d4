"""Experiments: grids of tasks, agents and seeds."""
