"""The HTTP server. It needs the extra `serve`, and ranks only through `Recommender`."""
