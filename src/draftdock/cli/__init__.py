"""The command line: each module parses, calls one function and renders its report."""
