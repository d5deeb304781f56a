"""An inbox keeps requests until a supervisor takes them. These modules say how clients write to one."""
