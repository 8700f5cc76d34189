"""The duac command."""
