-- A simple lookup table, which lives in one connection's memory, gathers addresses from
-- several sources.  A persistent one, which writes through to a table, keeps the result.

\set ON_ERROR_STOP on
CREATE EXTENSION IF NOT EXISTS lookupjoin;
CREATE SCHEMA mailing;
SET search_path = mailing;

CREATE TABLE shop_customers (email text, name text);
INSERT INTO shop_customers VALUES ('ada@example.com', 'Ada'), ('BEN@example.com', 'Ben');

-- No source makes it simple.  With 'first', an address keeps the first row that it gets.
CREATE FOREIGN TABLE contact (email text, name text, origin text)
    SERVER lookupjoin OPTIONS (key 'email', on_duplicate 'first', lifetime 'session');

-- Append from a query, from a file, and a row at a time.
INSERT INTO contact SELECT lower(email), name, 'shop' FROM shop_customers;
COPY contact FROM stdin (FORMAT csv);
ben@example.com,Benjamin,newsletter
cleo@example.com,Cleo,newsletter
\.
SELECT email, lookupjoin.put((email, NULL, 'support')::contact) AS is_new
FROM (VALUES ('cleo@example.com'), ('dan@example.com')) tickets (email);

-- List it.
SELECT * FROM contact ORDER BY email;

-- A local table as a writable source makes a lookup persistent.
CREATE TABLE subscribers (email text PRIMARY KEY, name text, origin text);
SELECT lookupjoin.create_lookup('subscriber', key => 'email', source => 'subscribers',
                                writable => true, on_duplicate => 'last');
INSERT INTO subscriber SELECT * FROM contact;
SELECT lookupjoin.remove(NULL::subscriber, 'dan@example.com');

-- Free the simple one.  It is empty now, as it is in every new connection.
SELECT lookupjoin.free('contact');
SELECT count(*) FROM contact;

-- The persistent one has these rows in every connection, also after a crash.
SELECT * FROM subscriber ORDER BY email;
