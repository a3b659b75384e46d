"""Where the output goes: claims, resume and publishing."""
