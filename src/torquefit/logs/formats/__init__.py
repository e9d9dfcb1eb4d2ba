"""One module per file format. Each opens a file as `Table`s and knows nothing of robots."""
