"""The benchmark. Each section is a function that gives rows; each measurement is made in a child process."""
