"""Formulas: Python expressions that are parsed into data and run by a closed, metered evaluator."""
