"""What TensorBoard shows of a run. docs/dashboard.md describes it."""
