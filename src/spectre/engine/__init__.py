"""A loop's state and its transitions: the only code that decides what a loop does next."""
