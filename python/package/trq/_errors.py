"""The exceptions and the warning."""


class Error(Exception):
    """Any failure of trq. Its text is the command's message."""

    __module__ = "trq"


class ProgramError(Error):
    """The program is wrong, or an argument is. The command would exit with 2."""

    __module__ = "trq"


class RunError(Error):
    """A file, a store, the data or a registered function failed. The command would exit with 1."""

    __module__ = "trq"


class Warning(UserWarning):
    """A warning, or a note that someone may have to act on, such as a count of rejected rows."""

    __module__ = "trq"


class ArgumentError(ProgramError, TypeError):
    """Python's callers also expect a TypeError for a value of the wrong kind."""

    def __str__(self) -> str:
        return f"error: {super().__str__()}"


class MissingLibraryError(RunError, ImportError):
    """Python's callers also expect an ImportError for a library that is not installed."""
