"""The values of Gymnasium's spaces: checked, described, and turned into vectors."""
