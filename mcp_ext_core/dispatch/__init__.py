"""One request's way: `server` takes it through the `chain` to a backend."""
