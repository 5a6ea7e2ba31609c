"""The overview and charts as static pages, for public hosting."""
