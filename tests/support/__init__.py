"""What tests share: scratch projects, and loopback stand-ins for outside services."""
