"""From the facts about a write to its verdict: who would see it, and what else holds the buffer."""
