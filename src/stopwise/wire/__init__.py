"""Forms that cross the process's edge: providers' messages, recordings, policy files and prices."""
