"""How often a policy succeeds on each body, and how naturally it moves."""
