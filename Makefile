EXTENSION = lookupjoin
MODULE_big = lookupjoin
PGFILEDESC = "lookupjoin - lookup joins and named lookup tables"

# The source tree, also when make runs in another directory.
HERE := $(dir $(firstword $(MAKEFILE_LIST)))
in_tree = $(sort $(patsubst $(HERE)%,%,$(wildcard $(addprefix $(HERE),$(1)))))

OBJS = $(patsubst %.c,%.o,$(call in_tree,src/*.c src/*/*.c))
DATA = $(call in_tree,sql/install/*.sql)
REGRESS = $(basename $(notdir $(call in_tree,sql/*.sql)))
PG_CPPFLAGS = -I$(HERE)src

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(HERE)src/*.h $(HERE)src/*/*.h)
