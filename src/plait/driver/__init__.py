"""Runs the pipeline and the compiled regions. It alone imports every stage."""
