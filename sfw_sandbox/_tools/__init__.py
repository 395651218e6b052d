"""What passes in of the user's settings for package managers."""
