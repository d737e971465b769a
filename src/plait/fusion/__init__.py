"""Passes on the tensor graph that decide which arrays need to exist at all."""
