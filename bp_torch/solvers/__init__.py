"""Solvers. A full-batch one is a direction and a line search. None prints or touches a file."""
