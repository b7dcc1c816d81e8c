"""What a run leaves in its folder: the dashboard, the pictures, the model and the summary."""
