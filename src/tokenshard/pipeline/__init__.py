"""The steps of a build, which the rules in rules/ schedule. Start reading at steps.py."""
