"""What the tests share: the installed product, private brokers, and waiting with a deadline."""
