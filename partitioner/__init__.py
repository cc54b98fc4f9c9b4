"""Split one model across devices, in the fewest subgraphs, and run it as one."""
