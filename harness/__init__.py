"""Throwaway PostgreSQL servers that hold the current build, for tests and benchmarks."""
