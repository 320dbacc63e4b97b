"""The benchmark: lookupjoin beside stock PostgreSQL, on throwaway servers."""
