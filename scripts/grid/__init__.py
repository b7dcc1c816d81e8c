"""The benchmark of every interface, on work of many sizes."""
