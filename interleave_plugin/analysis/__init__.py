"""Evaluation: scores and their significance, error classes, accuracy and the HTML report."""
