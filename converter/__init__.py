"""Conversion to the serving layout: plan, stream, publish."""
