"""The dialogue-act parser."""
