"""Files as a source: opening them, and recognising lines that were loaded before."""
