"""Lowers the tensor graph to loops, and chooses their order, fusion, unrolling, threads and vectors."""
