"""Arguments in, one library call, a table out."""
