-- The demo's first server: made-up sightings of network devices, and orders.
CREATE SCHEMA remote;
IMPORT FOREIGN SCHEMA public FROM SERVER remote INTO remote;
SELECT setseed(0.5) \gset

-- A few makers are common.  Two prefixes are registered twice or more, and one not at all.
CREATE TABLE sighting AS
WITH pool AS (
	SELECT '{080030, 00157E, 0A1B2C, 00264F, 0001C8}' || array_agg(prefix) AS prefixes
	FROM (SELECT prefix FROM remote.maker ORDER BY md5(prefix) LIMIT 300) sample)
SELECT g AS id,
	   (prefixes[floor(power(305, random()))] || left(md5(g::text), 6))::macaddr AS device
FROM pool, generate_series(1, 5000) g;

CREATE FUNCTION prefix_of(device macaddr) RETURNS text IMMUTABLE PARALLEL SAFE
	RETURN upper(left(replace(device::text, ':', ''), 6));

CREATE TABLE orders AS
SELECT g AS id, 1 + floor(random() * 1000000)::int AS customer_id FROM generate_series(1, 3000) g;

CREATE TABLE country AS
SELECT g AS id, ('{north, east, south, west}'::text[])[1 + g % 4] AS market FROM generate_series(0, 199) g;
ANALYZE sighting, orders, country;
