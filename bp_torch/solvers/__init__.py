"""Full-batch solvers. Each is a direction and a line search; none prints or touches a file."""
