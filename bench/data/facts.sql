-- A fact table whose keys are uniform over a large and a small dimension.
CREATE UNLOGGED TABLE dim AS
SELECT g::bigint AS id, 'C' || lpad(g::text, 9, '0') AS code, md5(g::text) AS name,
	   g % 200 AS country
FROM generate_series(1, scaled(1000000)) g;
ALTER TABLE dim ADD PRIMARY KEY (id);
CREATE UNIQUE INDEX ON dim (code);

CREATE UNLOGGED TABLE small AS SELECT g AS id, 'n' || g AS name FROM generate_series(1, 1000) g;
ALTER TABLE small ADD PRIMARY KEY (id);

CREATE UNLOGGED TABLE fact AS
SELECT g AS id, k AS dim_id, 'C' || lpad(k::text, 9, '0') AS dim_code,
	   pick(1000) AS s1, pick(1000) AS s2, pick(1000) AS s3, g % 100 AS qty
FROM (SELECT g, pick(scaled(1000000))::bigint AS k FROM generate_series(1, scaled(5000000)) g) x;

-- A tenth of both.
CREATE UNLOGGED TABLE dim_tenth AS SELECT * FROM dim WHERE id <= scaled(100000);
CREATE UNLOGGED TABLE fact_tenth AS SELECT * FROM fact WHERE dim_id <= scaled(100000);
