-- Order lines and articles, whose codes have stray white space and either letter case.
CREATE EXTENSION IF NOT EXISTS lookupjoin;
CREATE FUNCTION untidy(n int) RETURNS text VOLATILE
RETURN (ARRAY['', '', '', ' '])[pick(4)] || (ARRAY['ART-', 'ART-', 'Art-', 'art-'])[pick(4)] || n
	   || (ARRAY['', '', '', ' ', E'\t', U&'\00A0'])[pick(6)];

CREATE UNLOGGED TABLE article AS
SELECT untidy(g) AS code, pick(1000) AS price FROM generate_series(1, scaled(100000)) g;
CREATE UNLOGGED TABLE clean_article AS SELECT upper(lookupjoin.trim_key(code)) AS code, price FROM article;
ALTER TABLE clean_article ADD PRIMARY KEY (code);
CREATE UNLOGGED TABLE line AS SELECT untidy(pick(scaled(110000))) AS code FROM generate_series(1, scaled(2000000));

-- Calls, and tariffs by the first one to seven digits of a number.
CREATE UNLOGGED TABLE tariff AS
SELECT prefix COLLATE "C", pick(100) AS price
FROM (SELECT DISTINCT left((999999 + pick(9000000))::text, pick(7)) AS prefix
	  FROM generate_series(1, scaled(300000))) p;
ALTER TABLE tariff ADD PRIMARY KEY (prefix) INCLUDE (price);
CREATE UNLOGGED TABLE call AS
SELECT (999999 + pick(9000000))::text || 9999 + pick(90000) AS number FROM generate_series(1, scaled(1000000));

SELECT lookupjoin.create_lookup('article_lookup', 'code', 'article', mode => 'once', clean_key => 'trim, upper'),
	   lookupjoin.create_lookup('tariff_lookup', source => 'tariff', range => 'prefix', range_match => 'prefix');
