-- A nightly job: it loads a type 2 dimension and a fact table from a foreign server, and
-- puts bad orders aside.  setup.sql makes the tables.
--
-- Each chunk commits together with its place in dw.progress.  So the job can be killed at any
-- moment and run again, and the tables come out the same.  It relies on a source whose rows
-- appear in order of id.

\set ON_ERROR_STOP on
CREATE EXTENSION IF NOT EXISTS lookupjoin;
LOAD 'lookupjoin';

-- A new city starts a version; a new phone number goes into all of them.  By last_seen, a change
-- that arrives late is known for one, and leaves the current city and phone number alone.
SELECT lookupjoin.create_lookup('dw.customer', source => 'dw.dim_customer', writable => true,
                                key => 'code', range => 'valid_from, valid_to',
                                overwrite => 'phone', current_flag => 'is_current',
                                confirmed_at => 'last_seen', replace => true);

CREATE OR REPLACE PROCEDURE dw.load_customers(after_id int, up_to_id int) LANGUAGE sql AS $$
    -- A killed chunk has used up surrogate keys.  Take them back.
    SELECT setval(pg_get_serial_sequence('dw.dim_customer', 'sk'), greatest(max(sk), 0) + 1, false)
    FROM dw.dim_customer;

    SELECT lookupjoin.put_version((NULL, code, city, phone, day, NULL, NULL, NULL)::dw.customer)
    FROM erp.customer_changes WHERE id > after_id AND id <= up_to_id ORDER BY id;
$$;

CREATE OR REPLACE PROCEDURE dw.load_orders(after_id int, up_to_id int) LANGUAGE sql AS $$
    WITH chunk AS MATERIALIZED (
        SELECT * FROM erp.orders WHERE id > after_id AND id <= up_to_id
    ), checked AS (
        -- A plain join: only the products of this chunk are fetched.
        SELECT o.*, o.quantity * p.price AS amount,
               CASE WHEN p.price IS NULL THEN 'no such product, or no price'
                    WHEN (o.quantity > 0) IS NOT TRUE THEN 'no quantity' END AS reason
        FROM chunk o LEFT JOIN erp.products p ON p.code = o.product
    ), rejected AS (
        INSERT INTO dw.rejected_orders
        SELECT id, customer, product, quantity, day, reason FROM checked WHERE reason IS NOT NULL
    )
    -- The customer as of the order's day.  A NULL or unknown one is the member -1.
    INSERT INTO dw.fact_sales
    SELECT id, coalesce((lookupjoin.get(NULL::dw.customer, customer, day)).sk, -1), product, day, amount
    FROM checked WHERE reason IS NULL;
$$;

CREATE OR REPLACE PROCEDURE dw.nightly_job(chunk_size int DEFAULT 5000) LANGUAGE plpgsql AS $$
DECLARE
    step text;
    after_id int;
    up_to_id int;
BEGIN
    FOREACH step IN ARRAY ARRAY['customer_changes', 'orders'] LOOP
        LOOP
            SELECT last_id INTO after_id FROM dw.progress WHERE source = step FOR UPDATE;
            EXECUTE format('SELECT max(id) FROM (SELECT id FROM erp.%I WHERE id > $1 ORDER BY id LIMIT $2) ids', step)
                INTO up_to_id USING after_id, chunk_size;
            EXIT WHEN up_to_id IS NULL;

            IF step = 'orders' THEN
                CALL dw.load_orders(after_id, up_to_id);
            ELSE
                CALL dw.load_customers(after_id, up_to_id);
            END IF;
            UPDATE dw.progress SET last_id = up_to_id WHERE source = step;
            COMMIT;
        END LOOP;
    END LOOP;
END $$;

CALL dw.nightly_job();

SELECT * FROM dw.dim_customer WHERE code = 'C7' ORDER BY valid_from;
SELECT count(*) AS sales, count(*) FILTER (WHERE customer_sk = -1) AS of_unknown_customers FROM dw.fact_sales;
SELECT reason, count(*) FROM dw.rejected_orders GROUP BY reason ORDER BY reason;
