"""From files to tensors: the digits, and users' own tables and images."""
