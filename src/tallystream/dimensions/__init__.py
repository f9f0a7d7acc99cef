"""The rows that routes look up, held in the engine of each worker."""
