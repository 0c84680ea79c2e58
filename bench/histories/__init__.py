"""The history tester: seeded jobs, edits, stops and outages, judged by the cloud and the state.

`generate` turns a seed into a `History`. `play` carries it out in a `World`, with real engines,
while the `Judge` looks on. `trial` sets what the judge found against the bare engine's run of the
same history.
"""
