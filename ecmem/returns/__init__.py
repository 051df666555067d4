"""Returns as pure functions of arrays."""
