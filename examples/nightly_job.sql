-- A nightly job: it loads a type 2 dimension and a fact table from a foreign server, and puts
-- bad rows aside.  setup.sql makes the tables.  It is one transaction, so it can be killed at
-- any moment and run again.  It relies on a source whose rows appear in order of id.
\set ON_ERROR_STOP on
CREATE EXTENSION IF NOT EXISTS lookupjoin;

-- A new city starts a version, a new phone number goes into all, and last_seen tells a late change.
SELECT lookupjoin.create_lookup('dw.customer', source => 'dw.dim_customer', writable => true, replace => true,
                                key => 'code', range => 'valid_from, valid_to', overwrite => 'phone',
                                current_flag => 'is_current', confirmed_at => 'last_seen', inferred_flag => 'is_inferred');
BEGIN;
LOCK dw.progress;
-- Take back the surrogate keys that a killed run has used up.
SELECT setval('dw.dim_customer_sk_seq', greatest(max(sk), 0) + 1, false) FROM dw.dim_customer;

SELECT * FROM lookupjoin.load('dw.customer', rejects => 'dw.rejected_changes', query => $$
    SELECT *, day AS valid_from FROM erp.customer_changes WHERE id > (SELECT last_change FROM dw.progress) $$);

WITH checked AS (  -- a plain join: only the products of tonight's orders are fetched
    SELECT o.*, o.quantity * p.price AS amount,
           CASE WHEN p.price IS NULL THEN 'no such product, or no price'
                WHEN (o.quantity > 0) IS NOT TRUE THEN 'no quantity' END AS reason
    FROM erp.orders o LEFT JOIN erp.products p ON p.code = o.product
    WHERE o.id > (SELECT last_order FROM dw.progress)
), rejected AS (
    INSERT INTO dw.rejected_orders SELECT id, customer, product, quantity, day, reason FROM checked WHERE reason IS NOT NULL
)
-- The customer as of the order's day.  An unknown one is made up; -1 stands for none.
INSERT INTO dw.fact_sales
SELECT id, coalesce((lookupjoin.get_or_infer(NULL::dw.customer, customer, day)).sk, -1), product, day, amount
FROM checked WHERE reason IS NULL ORDER BY id;

UPDATE dw.progress SET last_change = greatest(last_change, (SELECT max(id) FROM erp.customer_changes)),
                       last_order = greatest(last_order, (SELECT max(id) FROM erp.orders));
COMMIT;

SELECT * FROM dw.dim_customer WHERE code = 'C7' ORDER BY valid_from;
SELECT reject_reason, count(*) FROM dw.rejected_changes GROUP BY 1;
