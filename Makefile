EXTENSION = lookupjoin
MODULE_big = lookupjoin
PGFILEDESC = "lookupjoin - lookup joins and named lookup tables"

sources = $(wildcard src/*.$(1) src/*/*.$(1) src/*/*/*.$(1) src/*/*/*/*.$(1))
names = $(sort $(basename $(notdir $(wildcard $(1)))))
EXTVERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

OBJS = $(patsubst %.c,%.o,$(sort $(call sources,c))) build/stamp.o
DATA = $(wildcard sql/install/*.sql)
REGRESS = $(call names,sql/*.sql)
ISOLATION = $(call names,test/isolation/specs/*.spec)
ISOLATION_OPTS = --inputdir=test/isolation
PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
# Lets a file inline its own functions, which PGXS sees to only from 16.
PG_CFLAGS = -fno-semantic-interposition
EXTRA_CLEAN = build $(EXTENSION)-*.zip

PG_CONFIG ?= pg_config
export PG_CONFIG

# These goals install what they need, so they must not ask for PGXS first.
STANDALONE = demo test test-random test-core test-soak bench lint dist deb help

ifneq ($(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's development files are missing. Install them (on Debian, postgresql-server-dev-N), or set PG_CONFIG)
endif
include $(PGXS)
$(OBJS): $(call sources,h)

# See src/shared/stamp.c.
build/stamp.c: $(EXTENSION).control $(sort $(call sources,[ch]))
	@mkdir -p build
	@printf '#include "postgres.h"\n#include "shared/stamp.h"\n%s\n' \
		"const char lj_stamp[] = \"$(EXTVERSION)-$$(cat $^ | cksum | cut -d' ' -f1)\";" >$@
endif

# Debian's interpreter, which sees the modules that Debian's packages install.
PYTHON3 = /usr/bin/python3
NEED = tools/need-packages build-essential libxxhash-dev postgresql-MAJOR \
	postgresql-server-dev-MAJOR python3-psycopg2
MARIADB = mariadb-server libmariadb-dev postgresql-MAJOR-mysql-fdw
CONNECTORS = libcurl4-openssl-dev libmongoc-dev pkgconf python3-pymongo
HBASE = maven krb5-admin-server krb5-kdc krb5-user
DRIVERS = default-jdk-headless libpostgresql-jdbc-java python3-psycopg python3-sqlalchemy
PACKAGING = debhelper fakeroot postgresql-server-dev-all
RELEASE = $(EXTENSION)-$(EXTVERSION)

.PHONY: $(STANDALONE)

demo:
	@$(NEED) ieee-data
	@$(PYTHON3) -m demo

test:
	@$(NEED) $(MARIADB) $(CONNECTORS) $(HBASE) $(DRIVERS) $(PACKAGING) git ieee-data \
		lintian openssl pgbouncer postgresql-MAJOR-ogr-fdw postgresql-MAJOR-pgaudit \
		postgresql-plpython3-MAJOR python3-pytest sqlsmith
	$(PYTHON3) -m pytest $(ARGS)

test-random:
	@$(NEED) python3-pytest sqlsmith
	QUERIES=$${QUERIES:-200000} JOBS=$${JOBS:-$$(nproc)} \
		$(PYTHON3) -m pytest -s test/random/test_differential.py
ifndef CASE
	QUERIES=$${QUERIES:-2000} $(PYTHON3) -m pytest test/random/test_stars.py
	QUERIES=$${QUERIES:-20000} $(PYTHON3) -m pytest -s test/random/test_sqlsmith.py
endif

test-core:
	@$(NEED) python3-pytest
	PG_CONFIG=$$(tools/get-postgres $${POSTGRES:-assert}) \
		$(PYTHON3) -m pytest -s test/core/core_suites.py $(ARGS)

test-soak:
	@$(NEED) python3-pytest
	STATEMENTS=$${STATEMENTS:-1000000} SECONDS_OF_SOAK=$${SECONDS_OF_SOAK:-300} \
		$(PYTHON3) -m pytest -s test/random/test_soak.py test/random/test_shared_soak.py \
		test/named/patch_soak.py

bench:
	@$(NEED) $(MARIADB) $(CONNECTORS) maven
	@$(PYTHON3) -m bench $(ARGS)

lint:
	@$(NEED) $(CONNECTORS) black clang-format clang-tidy flake8 mypy shellcheck
	@tools/lint

dist:
	git archive --prefix=$(RELEASE)/ --output=$(RELEASE).zip HEAD

deb:
	@$(NEED) $(CONNECTORS) $(PACKAGING)
	rm -rf build/deb && mkdir -p build/deb/$(RELEASE)
	tar -c --exclude=./build --exclude-vcs $(patsubst %,--exclude='*.%',o so bc) . | \
		tar -x -C build/deb/$(RELEASE)
	cd build/deb/$(RELEASE) && touch debian/control && pg_buildext updatecontrol && \
		env -u MAKEFLAGS -u MAKELEVEL -u PG_CONFIG dpkg-buildpackage -b -us -uc
	@ls build/deb/*.deb

define HELP
make               build the extension for the PostgreSQL that PG_CONFIG names
make install       install it there; DESTDIR is honored
make uninstall     remove it again
make installcheck  run the regression and isolation tests on your running server
make clean         remove what was built
make dist          pack the last commit as $(RELEASE).zip

These install missing Debian packages, and use throwaway servers only:
make demo          show lookup joins at work on real data
make test          run all tests; ARGS goes to pytest, as in ARGS='-k regress'
make test-random   compare 200,000 random queries with stock, then run SQLsmith;
                   CASE=17-4 replays the case of that name
make test-core     run PostgreSQL's own suites with assertions and each mode forced
make test-soak     check that memory stays flat over a million statements
make bench         run the benchmark; ARGS=--help lists its workloads and options
make lint          run the linters
make deb           build Debian packages in build/deb, for the connectors too
endef

help:
	@: $(info $(HELP))
