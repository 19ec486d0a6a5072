"""Fixtures, data builders and command runners that the tests share."""
