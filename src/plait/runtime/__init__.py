"""What runs compiled programs: loaded code, buffers, threads and collectives."""
