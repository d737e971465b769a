"""A fusing compiler for ordinary NumPy and scipy.sparse code."""
