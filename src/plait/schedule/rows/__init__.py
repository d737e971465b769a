"""Schedules for loops over rows of loaded length, such as those of a sparse matrix."""
