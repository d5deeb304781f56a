"""A small shop: orders come over HTTP, and jobs charge and ship them."""
