"""Tables that keys link into a tree, such as people and their visits."""
