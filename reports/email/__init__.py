"""The emails: what they hold, their text and HTML, and the inline chart."""
