"""Exports on the Hub, laid out as parameter-golf's are: downloading, rebuilding and publishing."""
