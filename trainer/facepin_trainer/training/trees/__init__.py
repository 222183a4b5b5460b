"""Fitting one stage of regression trees: its probes, its splits and its leaves."""
