"""Records with private and useful labels, and the numbers that networks and attackers see of them."""
