"""The question, topic, entity, turn-taking and dialogue-act annotators."""
