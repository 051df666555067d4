"""What runs an algorithm: drawing, compiling, acting and saving."""
