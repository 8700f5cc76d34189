"""Users' examples, and inputs that stress a box when there are none."""
