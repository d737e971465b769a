"""Plain NumPy and SciPy programs with their inputs. Importing a family registers its workloads."""

from workloads import dense, fields, small, solvers, sparse, sparse_fields
from workloads.registry import REGISTRY

__all__ = ["REGISTRY", "dense", "fields", "small", "solvers", "sparse", "sparse_fields"]
