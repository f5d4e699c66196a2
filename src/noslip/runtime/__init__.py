"""Every patch of the interpreter or a library. Each is undone when the last run ends."""
