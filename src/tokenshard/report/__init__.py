"""report.html: one self-contained page about a data folder."""
