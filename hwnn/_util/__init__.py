"""Plumbing that every package shares: files, text, progress, processes and external tools."""
