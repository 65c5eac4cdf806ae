"""Programs and documents that try to be costly. Run: python -m benchmarks.costly"""

from benchmarks.costly.programs import Case, worst_programs

__all__ = ["Case", "worst_programs"]
