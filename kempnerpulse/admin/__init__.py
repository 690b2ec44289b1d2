"""What an admin does to a site: install it, check it and calibrate it."""
