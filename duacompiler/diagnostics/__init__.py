"""Measurements that put a compiled network in context. None of them is part of its contract."""
