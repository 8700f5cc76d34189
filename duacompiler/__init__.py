"""A compiler for networks whose connections fail at random."""
