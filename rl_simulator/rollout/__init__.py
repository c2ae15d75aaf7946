"""Tasks, policies, the engine that batches their inference, and the result cache."""
