"""Plans and compiles a model for each set of input shapes that its calls bring."""
