"""Index an archive of threads, and search it for threads that answer a new one."""
