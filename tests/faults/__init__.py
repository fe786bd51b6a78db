"""Long runs under faults, fuzzing, and each limit under a cap. See docs/reliability.md."""
