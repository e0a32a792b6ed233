"""One reader for each file format. Each gives bounded sheets of rows, in file order."""
