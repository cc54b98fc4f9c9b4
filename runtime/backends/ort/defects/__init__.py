"""Lists the nodes that a provider accepts and computes wrongly. A test shows each on the runtime alone."""
