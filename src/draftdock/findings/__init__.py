"""Rules, findings, checks and reports, and the wording that messages share."""
