"""A command or URL as the backend.

`relay` decides whether a request passes as it is, or `old_upstream` or `new_upstream` translates it. An `errand` then
carries it to a `link`, which the `pool` chooses so that clients stay apart. A link is one process or HTTP session,
reached through a `channel`. `routing` finds the client for each message that comes back.
"""
