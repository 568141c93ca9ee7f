"""The private record of which source rows have been released, under any name."""
