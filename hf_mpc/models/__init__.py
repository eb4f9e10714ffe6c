"""Model classes, the family registry, loading and the remote-code export."""
