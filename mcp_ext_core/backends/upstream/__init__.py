"""A command or URL as the backend.

`relay` takes a request to a `link`, which the `pool` chooses so that clients stay apart. A link is one process or HTTP
session, reached through a `channel`. Where the eras differ, `old_upstream` or `new_upstream` translates.
"""
