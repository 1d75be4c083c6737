"""The errors that end a command with a message instead of a traceback."""


class UserError(Exception):
    """Bad usage, input or environment: exit status 2. The message names the cause and the fix."""


class NodeError(UserError):
    """The machine failed, not the candidate: a known-good kernel does not run there either."""

    def __init__(self, message: str = "", node: int | None = None) -> None:
        super().__init__(message)
        self.node = node  # its index in the evaluator's group, if one node is to blame
