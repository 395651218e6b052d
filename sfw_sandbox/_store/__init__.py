"""What is kept in the state folder between commands. docs/formats.md describes the files."""
