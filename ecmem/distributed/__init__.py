"""Workers, shards and experiments on Ray. No other package imports it."""
