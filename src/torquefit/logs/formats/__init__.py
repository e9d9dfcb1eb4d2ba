"""One module per file format. Each opens a file as `LogTable`s."""
