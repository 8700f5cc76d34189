"""The commands as Python functions. The command line calls these, and adds nothing."""
