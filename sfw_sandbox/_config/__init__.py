"""What the user asks for and is told: options, limits, results and errors."""
