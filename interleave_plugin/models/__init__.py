"""The transformer, the recurrent model, sharing between tasks and the factored decoder."""
