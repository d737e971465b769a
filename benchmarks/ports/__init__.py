"""The workloads in other tools. Each port imports its tool only when it runs, so any of them may be missing."""

from ports import dense, fields, small, solvers, sparse, sparse_pairs, sparse_tables

__all__ = ["dense", "fields", "small", "solvers", "sparse", "sparse_pairs", "sparse_tables"]
