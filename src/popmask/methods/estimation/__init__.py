"""Methods that estimate the masked population from a source and a target, without the marking."""
