"""The ecmem command."""
