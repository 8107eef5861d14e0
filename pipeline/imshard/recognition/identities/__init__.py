"""Decide whether two images show one identity, and measure how often that decision is wrong."""
