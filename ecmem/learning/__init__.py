"""What runs an algorithm: its networks, its parts, and the rounds that it learns in."""
