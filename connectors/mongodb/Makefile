EXTENSION = lookupjoin_mongodb
# The driver has another name from version 2.
LIBRARY = $(shell pkg-config --exists mongoc2 && echo mongoc2 || echo libmongoc-1.0)

include ../connector.mk
