"""The steps that complete a problem before it is solved. The driver lists them in order."""
