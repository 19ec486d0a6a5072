"""One batched beam search, and small constraints that say what may come next."""
