"""Types inside formulas. `walking.Formulas` is the way in, and is imported on first use, like the evaluator."""
