"""What runs in a worker process. The engine's binary holds a copy, so it needs only the standard library."""
