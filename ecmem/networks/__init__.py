"""Encoders, actors and critics."""
