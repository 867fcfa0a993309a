"""The driver of polld's benchmark. Start it through bench/run."""
