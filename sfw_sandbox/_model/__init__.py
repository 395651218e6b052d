"""The values that every layer passes around: settings, limits, results and errors."""
