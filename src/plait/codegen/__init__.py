"""Writes scheduled loop IR as LLVM IR text, with explicit vectors."""

PRINT_SYMBOL = "plait_print"
