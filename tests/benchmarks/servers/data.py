"""Payloads that the servers send and the driver expects."""

FEW = 10
MANY = 1000
LINE = 'A line of "text", which JSON has to escape in places, as it would in the contents of an actual file.\n'
LARGE_LINES = 5_000_000 // len(LINE)
