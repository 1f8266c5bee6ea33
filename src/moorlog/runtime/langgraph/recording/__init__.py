"""Turning what a graph stores into records.

`recorder` follows each thread, and says what each write and checkpoint adds to what is `remembered` of it. It compares
`packed` values with `changes`, and words the result with `events`. What it finds goes into the journal as `notes`,
which wait in `waiting` for their entries. `afterwards` runs a recorder over checkpoints that are stored already.
"""
