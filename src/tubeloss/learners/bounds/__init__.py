"""The size of the errors around a centre, and the tube that holds them."""
