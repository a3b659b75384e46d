"""This machine: files, threads, limits, containers and progress."""
