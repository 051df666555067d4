"""A trained policy, in files that run without ecmem or TensorFlow."""
