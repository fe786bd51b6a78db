"""Mixed requests to real hosts while their upstreams, a worker and the database are killed."""
