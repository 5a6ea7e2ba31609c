"""Figures, tables and wording, shared by pages, email, HTML reports and the terminal."""
