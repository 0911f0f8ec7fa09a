"""Long runs under faults and at scale, outside `make test`. docs/guarantees.md describes them."""
