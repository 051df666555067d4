"""`ecmem.report`: how good runs are, which is best, and what looks wrong."""
