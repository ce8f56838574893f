"""Kills trq at random moments while `logs` appends to its files and rotates them.

`program.trq` is what runs, and no result of it depends on where batches are cut. `results` reads those results, for
`__main__` to compare with those of one undisturbed run over the same rows. It needs only the standard library.
"""


class SoakError(Exception):
    pass
