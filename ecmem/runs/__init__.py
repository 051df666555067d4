"""Runs: their config, loop, folder, workers and exported policies."""
