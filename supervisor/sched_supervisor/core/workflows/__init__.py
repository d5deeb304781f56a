"""These modules apply what workflows ask for, and bring them their messages."""
