"""Have another Python process run a little code, and fetch what that leaves in a private folder."""
