"""All of Redis: connections, keys, scripts and Resque's formats."""
