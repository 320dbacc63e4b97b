# An extension for tests only; see annex.c.
MODULES = annex

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
