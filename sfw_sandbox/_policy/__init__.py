"""What a sandbox may see and use, decided on the host before anything is started.

Every run loads these modules, so they avoid the costly corners of the standard library
(`dataclasses`, `typing`, `re`, `pathlib`, `json`); a test pins that.
"""
