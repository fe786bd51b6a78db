"""The two tables of docs/reliability.md."""


def figures(judge):
    def counted(*names):
        return "; ".join(f"{judge.counts[name]:,}" for name in names)

    return _table(
        ("Figure", "Count"),
        ("Requests over stdio; over HTTP", counted("Pipes", "Http")),
        ("Calls to a command; a Python server; a URL", counted("command", "python", "url")),
        ("Besides them, malformed or oversized messages", counted("malformed")),
        ("Tries at another's task; another's session; a forged token", counted("task", "session", "token")),
        ("Cancellations; disconnects; slow reads", counted("cancellation", "disconnect", "slow read")),
        (
            "Kills of a host's commands; the server at the URL; a worker; the database",
            counted("killed command", "killed url", "killed worker", "killed database"),
        ),
        (
            "Errors that blame each of those",
            counted("blamed command", "blamed url", "blamed worker", "blamed database"),
        ),
        ("Tasks followed until completed; failed; cancelled", counted("completed", "failed", "cancelled")),
        ("Tasks that were run again", counted("run again")),
        ("Failed checks", f"{judge.failures.total():,}"),
    )


def processes(at_start, after_rounds, at_rest):
    """`after_rounds` has each round's usage, by the number of requests until then."""
    marks = [*after_rounds]
    early, late = marks[(len(marks) - 1) // 4], marks[-1]
    memory = f"Memory after {early:,} and {late:,} requests"
    rows = (
        (
            name,
            f"{after_rounds[early][name].megabytes:.1f} and {after_rounds[late][name].megabytes:.1f} MB",
            f"{at_start[name].descriptors} and {usage.descriptors}",
            str(usage.children),
        )
        for name, usage in at_rest.items()
    )
    return _table(("Process", memory, "Descriptors at the start and at rest", "Children at rest"), *rows)


def _table(head, *rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
