-- The demo's second server: the IEEE's registry of network device makers, and customers.
CREATE TABLE maker (registry text, prefix text, name text, address text);
\copy maker FROM '/usr/share/ieee-data/oui.csv' (FORMAT csv, HEADER, ENCODING 'UTF8')
CREATE INDEX ON maker (prefix);

CREATE TABLE customer AS
SELECT g AS id, md5(g::text) AS name, g % 200 AS country FROM generate_series(1, 1000000) g;
ALTER TABLE customer ADD PRIMARY KEY (id);
ANALYZE;
