"""Pages in the browser: the demo and blind rating."""
