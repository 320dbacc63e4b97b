\echo Use "ALTER EXTENSION lookupjoin_mongodb UPDATE TO '0.3.0'" to load this file. \quit

-- Its objects are those of 0.2.0.
