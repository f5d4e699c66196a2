"""Other systems' records of what an agent did, as outputs with traces."""
