"""Faults aimed at tfbelay itself: its own death at each of its writes, and a disk that fills up."""
