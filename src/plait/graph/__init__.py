"""Builds the tensor graph: symbolic values, the shape facts behind them, and the few primitives over them."""
