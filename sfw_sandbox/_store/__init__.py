"""What is kept in the state directory between commands. docs/formats.md describes the files."""
