"""From a model and devices to a plan, and back again when a plan fails."""
