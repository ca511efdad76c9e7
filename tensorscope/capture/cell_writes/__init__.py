"""`%%inplace`, which runs a cell and observes what each line allocates."""
