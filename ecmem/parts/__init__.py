"""What a researcher swaps: the public protocols, and the built-in targets."""
