"""What a sandbox may see and use, decided on the host before anything is started."""
