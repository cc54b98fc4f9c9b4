"""Control flow: find it, and decide for each If, Loop and Scan how it best reaches the devices."""
