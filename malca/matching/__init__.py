"""Growing and screening matches, with no learned part."""
