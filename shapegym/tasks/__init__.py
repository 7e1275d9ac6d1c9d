"""What an agent is asked to do: the `Task` interface and the three built-in tasks."""
