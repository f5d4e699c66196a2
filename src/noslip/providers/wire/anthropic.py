"""Until its caller has moved to `Reply.paused`."""

PAUSES = ("pause_turn", "compaction")
