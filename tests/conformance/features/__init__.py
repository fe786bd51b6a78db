"""The parts of the fixture server. Their names, URIs and texts are the ones that the suite looks for."""
