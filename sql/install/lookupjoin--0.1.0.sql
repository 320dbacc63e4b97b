\echo Use "CREATE EXTENSION lookupjoin" to load this file. \quit
