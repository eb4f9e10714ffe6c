"""The HTML report and the terminal table."""
