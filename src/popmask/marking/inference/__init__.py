"""Inferring the marking from a source and a target.

T is M with its groups made independent. So a small target need only say which marking was used, and the source says
what each marking would look like. Evidence is the log of the target's likelihood under a marking, over that under M.
"""

PLAUSIBLE_NATS = 3.0
"""A marking this far behind the best, at odds of 1 to 20, is not ruled out."""
LEARNED = "learned"
"""The family of markings whose map is a trained network."""
