-- pg_dump of a database that release 0.2.0 made, with the options that were new in it; comments left out.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE EXTENSION IF NOT EXISTS lookupjoin WITH SCHEMA pg_catalog;
COMMENT ON EXTENSION lookupjoin IS 'lookup joins and named lookup tables';
CREATE FUNCTION public.fetch_people(ids integer[]) RETURNS TABLE(id integer, name text)
    LANGUAGE plpgsql STABLE
    AS $$ BEGIN RETURN QUERY SELECT p.id, p.name FROM people p WHERE p.id = ANY (ids); END $$;
CREATE FOREIGN TABLE public.batched (
    id integer,
    name text
)
SERVER lookupjoin
OPTIONS (
    batched 'true',
    key 'id',
    lifetime 'session',
    query 'SELECT * FROM fetch_people($1)',
    search_path 'public'
);
CREATE FOREIGN TABLE public.changed (
    id integer,
    name text,
    changed timestamp with time zone
)
SERVER lookupjoin
OPTIONS (
    changed_at 'changed',
    key 'id',
    lifetime 'session',
    search_path 'public',
    source 'public.people'
);
CREATE FOREIGN TABLE public.followed (
    id integer,
    name text,
    changed timestamp with time zone
)
SERVER lookupjoin
OPTIONS (
    follow 'true',
    key 'id',
    lifetime 'server',
    search_path 'public',
    source 'public.people',
    writable 'true'
);
CREATE FOREIGN TABLE public.net (
    net cidr,
    owner text
)
SERVER lookupjoin
OPTIONS (
    range 'net',
    range_match 'prefix',
    search_path 'public',
    source 'public.nets'
);
CREATE FOREIGN TABLE public.note (
    id integer,
    who name
)
SERVER lookupjoin
OPTIONS (
    key 'id',
    search_path 'public',
    source 'public.notes'
);
CREATE FOREIGN TABLE public.patched (
    id integer,
    name text,
    changed timestamp with time zone
)
SERVER lookupjoin
OPTIONS (
    changed_at 'changed',
    changed_lag '2 min',
    key 'id',
    lifetime 'server',
    on_refresh_error 'keep',
    search_path 'public',
    source 'public.people',
    ttl '00:05:00'
);
CREATE FOREIGN TABLE public.plain (
    id integer,
    name text,
    changed timestamp with time zone
)
SERVER lookupjoin
OPTIONS (
    key 'id',
    search_path 'public',
    source 'public.people'
);
CREATE FOREIGN TABLE public.shared (
    id integer,
    name text,
    changed timestamp with time zone
)
SERVER lookupjoin
OPTIONS (
    key 'id',
    lifetime 'server',
    search_path 'public',
    source 'public.people'
);
CREATE FOREIGN TABLE public.shared_days (
    id integer,
    day date
)
SERVER lookupjoin
OPTIONS (
    key 'id',
    lifetime 'server',
    search_path 'public',
    source 'public.days'
);
CREATE FOREIGN TABLE public.shared_notes (
    id integer,
    who name
)
SERVER lookupjoin
OPTIONS (
    key 'id',
    lifetime 'server',
    search_path 'public',
    source 'public.notes',
    ttl '00:01:00'
);
CREATE FOREIGN TABLE public.store (
    sk integer,
    code text,
    city text,
    phone text,
    vf date,
    vt date,
    is_current boolean
)
SERVER lookupjoin
OPTIONS (
    current_flag 'is_current',
    key 'code',
    lifetime 'session',
    open_end '9999-12-31',
    overwrite 'phone',
    range 'vf, vt',
    range_end 'inclusive',
    search_path 'public',
    source 'public.stores',
    writable 'true'
);
CREATE VIEW public.answers AS
 SELECT (lookupjoin.get(NULL::public.plain, 1)).name AS plain,
    (lookupjoin.get(NULL::public.shared, 2)).name AS shared,
    lookupjoin.has(NULL::public.shared_days, 1) AS shared_days,
    lookupjoin.has(NULL::public.shared_notes, 1) AS shared_notes,
    (lookupjoin.get(NULL::public.patched, 1)).name AS patched,
    (lookupjoin.get(NULL::public.changed, 2)).name AS changed,
    (lookupjoin.get(NULL::public.followed, 1)).name AS followed,
    (lookupjoin.get(NULL::public.batched, 2)).name AS batched,
    lookupjoin.has(NULL::public.note, 1) AS note,
    (lookupjoin.get(NULL::public.net, '10.1.2.3'::inet)).owner AS net,
    (lookupjoin.get(NULL::public.store, 'S'::text, '2024-06-01'::date)).city AS store;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.people (
    id integer NOT NULL,
    name text NOT NULL,
    changed timestamp with time zone NOT NULL
);
CREATE VIEW public.days AS
 SELECT people.id,
    (people.changed)::date AS day
   FROM public.people;
CREATE TABLE public.nets (
    net cidr,
    owner text
);
CREATE TABLE public.notes (
    id integer NOT NULL,
    who name
);
CREATE FOREIGN TABLE public.seen (
    id integer,
    n integer DEFAULT 7
)
SERVER lookupjoin
OPTIONS (
    key 'id'
);
CREATE TABLE public.stores (
    sk integer NOT NULL,
    code text,
    city text,
    phone text,
    vf date,
    vt date,
    is_current boolean
);
ALTER TABLE public.stores ALTER COLUMN sk ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.stores_sk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.visits (
    id integer,
    CONSTRAINT visits_id_check CHECK (lookupjoin.has(NULL::public.shared, id))
);
COPY public.nets (net, owner) FROM stdin;
10.0.0.0/8	wide
10.1.0.0/16	narrow
\.
COPY public.notes (id, who) FROM stdin;
1	postgres
\.
COPY public.people (id, name, changed) FROM stdin;
1	Ada	2024-01-01 00:00:00+00
2	Ben	2024-01-02 00:00:00+00
\.
COPY public.stores (sk, code, city, phone, vf, vt, is_current) FROM stdin;
1	S	Bonn	1	2024-01-01	9999-12-31	t
\.
COPY public.visits (id) FROM stdin;
1
\.
SELECT pg_catalog.setval('public.stores_sk_seq', 1, true);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.people
    ADD CONSTRAINT people_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stores
    ADD CONSTRAINT stores_code_vf_key UNIQUE (code, vf);
ALTER TABLE ONLY public.stores
    ADD CONSTRAINT stores_pkey PRIMARY KEY (sk);
ALTER TABLE public.notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON public.notes USING ((who = CURRENT_USER));
