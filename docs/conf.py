project = "gym-specs"
author = "The gym-specs contributors"
copyright = f"2026, {author}"
extensions = ["sphinx.ext.autodoc"]
autodoc_typehints = "none"
autodoc_member_order = "bysource"
html_theme = "alabaster"
html_theme_options = {"page_width": "1200px", "body_max_width": "none"}
