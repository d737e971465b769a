"""The workloads in other tools. Each port imports its tool only when it runs, so any of them may be missing."""

from ports import dense, fields, small, solvers, sparse

__all__ = ["dense", "fields", "small", "solvers", "sparse"]
