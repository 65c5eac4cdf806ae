"""A quiet Instance beside a noisy one. Run: python -m benchmarks.neighbours"""
