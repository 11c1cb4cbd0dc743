"""The steps that only an exported agent needs, most of them for other libraries' wrappers."""
