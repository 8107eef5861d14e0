"""The stages of a run. Each takes the job and a draft of the next snapshot, and returns a fuller draft."""
