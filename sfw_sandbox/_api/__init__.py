"""What users hold. The mechanisms are in the packages below."""
