"""The compiler of scripts. `compiler.py` lists its passes."""
