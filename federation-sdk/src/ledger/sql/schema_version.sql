SELECT max(version) FROM federation.migrations
