"""The allocation tracker, and the interposition that it shares with other tools."""
