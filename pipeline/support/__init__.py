"""What any program needs: errors, text, tables, files, child processes, threads, progress and the cache."""
