"""The store, links, samplers and readers, and the episodic memory that combines them."""
